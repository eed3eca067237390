"""What a worker needs, besides a `TrainingJob`, to train a network."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

from evocell.core.types import Metric, Task
from evocell.data.fingerprints import Indices
from evocell.execution.executor import Executor, SharedArray
from evocell.networks.pretrained.base import PretrainedClassifier
from evocell.networks.pretrained.builder import BackboneWeights
from evocell.pipeline.shared_backbones import SharedBackbone, load_backbone_weights
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.training.device import DeviceConfig, Precision, release_free_memory, select_device
from evocell.training.distillation_targets import DistillationTargets
from evocell.training.features import build_inherited_network, initialize_head
from evocell.training.job import TrainingJob
from evocell.training.recipes import Recipe
from evocell.training.throughput import measure_inference_seconds, measure_seconds_per_image
from evocell.training.trainer import Trainer
from evocell.training.upload_cache import UploadCache


@dataclass(frozen=True)
class DeviceRequest:
    """The settings `device` and `precision`. Each worker resolves "auto" on its own machine."""

    device: str
    precision: Precision | Literal["auto"]

    def select_device(self) -> DeviceConfig:
        return select_device(self.device, self.precision)

    def measure_seconds_per_image(self, arch: Hashable, task: Task, recipe: Recipe) -> float:
        return measure_seconds_per_image(arch, task, recipe, self.select_device())

    def measure_inference_seconds(self, arch: Hashable, task: Task) -> float:
        return measure_inference_seconds(arch, task, self.select_device())


@dataclass(frozen=True, kw_only=True)
class TrainingContext:
    """The inputs that all jobs of a command share. It is cheap to pickle, as arrays are shared."""

    pixels: SharedArray
    labels: SharedArray
    # The input size of the job's network, to which `pixels` are resized.
    task: Task
    device_request: DeviceRequest
    seed: int
    metric: Metric
    # The fields of `DistillationTargets` that are present.
    distillation_arrays: Mapping[str, SharedArray] = field(default_factory=dict)
    # By name, the backbones whose weights the jobs may inherit.
    backbones: Mapping[str, SharedBackbone] = field(default_factory=dict)
    # It stands for `pixels`, so replace both or neither.
    upload_cache: UploadCache = field(default_factory=UploadCache)

    def with_distillation_targets(self, targets: DistillationTargets, executor: Executor) -> Self:
        """Share `targets` through `executor`. Fields that `targets` lacks keep their values."""
        arrays = {name: executor.share_array(array) for name, array in targets.to_arrays().items()}
        return replace(self, distillation_arrays={**self.distillation_arrays, **arrays})

    def get_distillation_targets(self) -> DistillationTargets | None:
        arrays = {name: get_array() for name, get_array in self.distillation_arrays.items()}
        return DistillationTargets(**arrays) if arrays else None

    def complete_job(self, trainer: Trainer, job: TrainingJob) -> TrainingJob:
        """Add the distillation targets to `job` and, if it has no weights, its backbone's."""
        job = replace(job, distillation_targets=self.get_distillation_targets())
        if isinstance(job.arch, PretrainedArch) and not (job.initial_weights or job.resume_state):
            network = self.build_inherited_network(trainer, job.arch, job.train_indices)
            initialize_head(trainer, network, job.train_indices)
            return replace(job, initial_weights=network.state_dict())
        return job

    def build_inherited_network(
        self, trainer: Trainer, arch: PretrainedArch, train_indices: Indices
    ) -> PretrainedClassifier:
        return build_inherited_network(trainer, arch, self.load_backbone(arch), train_indices)

    def load_backbone(self, arch: PretrainedArch) -> BackboneWeights:
        return load_backbone_weights(self.backbones[arch.layout.name])

    def create_trainer(self) -> Trainer:
        release_free_memory()  # The previous job may have needed much more than this one.
        device_config = self.device_request.select_device()
        return Trainer(
            self.upload_cache.load_pixels(self.pixels, device_config.device),
            self.labels(),
            task=self.task,
            device_config=device_config,
            seed=self.seed,
            metric=self.metric,
        )
