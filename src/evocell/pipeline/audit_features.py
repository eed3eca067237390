"""The forward passes of `audit`: which networks the time affords, and classifiers on them."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evocell.backbones.backbone import Backbone
from evocell.core.progress import ProgressObserver
from evocell.core.time_budget import TimeBudget
from evocell.core.types import Task
from evocell.data.dataset import ImageDataset
from evocell.data.fingerprints import Indices
from evocell.execution.executor import InlineExecutor
from evocell.networks.pretrained.base import PretrainedClassifier
from evocell.pipeline.label_check import FeatureClassifier, FeatureSets, fit_feature_classifiers
from evocell.pipeline.shared_backbones import SharedBackbone, load_backbone_weights
from evocell.pipeline.throughput import ThroughputModel
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.spaces.pretrained.space import PRETRAINING_RESOLUTION, PretrainedSpace
from evocell.training.batches import to_network_input
from evocell.training.device import DeviceConfig
from evocell.training.features import build_inherited_network, iterate_outputs, split_into_batches
from evocell.training.patch_features import PATCH_INPUT_SIZE, PatchFeatureExtractor
from evocell.training.throughput import measure_inference_seconds
from evocell.training.trainer import Trainer

PATCH_FEATURES_NAME = "image patches"
# Early layers suit images that are far from the pre-training data, and the last layer the rest.
_INTERMEDIATE_DEPTH_FRACTIONS = (0.58, 0.68, 0.76)
_LANDMARK_COUNT_RANGE = (512, 2_048)
# Within that range, a classifier's matrix has at most this many elements.
_MAX_MATRIX_SIZE = 2**26
# The first pass takes this part of the time, so that there is a result if a later one is too slow.
_FIRST_PASS_TIME_FRACTION = 0.15
_LATER_PASS_TIME_FRACTION = 0.9
_MAX_PASS_COUNT = 3
# A later pass needs this resolution, and this many times the pixels of its backbone's last pass.
_MIN_LATER_RESOLUTION = 80
_MIN_PIXEL_GAIN = 1.7
_MIN_RESOLUTION = 32
_MAX_ENLARGEMENT = 4
# The first pass covers this many images even past the deadline.
_MIN_IMAGE_COUNT = 256
# A later pass is abandoned if, after this fraction of the images, its speed predicts an overrun.
_MIN_PROJECTION_FRACTION = 0.1
_PATCH_SAMPLE_IMAGE_COUNT = 128
# Before any measurement, the inference time relative to the nominal training time.
_INFERENCE_RATIO = 0.35
_MAX_MEASUREMENT_COUNT = 3
_TRUSTED_WORK_RATIO = 1.7
# The seconds per image and landmark of the kernels, and for each class those of `check_labels`.
_KERNEL_SECONDS = 4e-7
_CLASS_SECONDS = 7e-10
# The time for the noise model and the output files, and that for the groups of each image.
_CLOSING_SECONDS = 2.5
_CLOSING_SECONDS_PER_IMAGE = 1e-4


class _PassTimeoutError(Exception):
    """A pass at `seconds_per_image` would end after the deadline."""

    def __init__(self, seconds_per_image: float) -> None:
        super().__init__(seconds_per_image)
        self.seconds_per_image = seconds_per_image


@dataclass(kw_only=True)
class FeaturePasses:
    """Runs the images at `indices` through frozen networks, for as long as `time_budget` allows.

    If the first pass runs out of time, its classifiers cover a prefix of `indices`.

    Attributes:
        group_ids: The group of each of `indices`.
        classifiers: Those of the completed passes.
        names: The network and the input size of each completed pass.
        neighbor_distances: Those of the last completed pass, averaged over its classifiers.
    """

    dataset: ImageDataset
    indices: Indices
    group_ids: NDArray[np.int64]
    device_config: DeviceConfig
    time_budget: TimeBudget
    observer: ProgressObserver
    classifiers: list[FeatureClassifier] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    neighbor_distances: NDArray[np.float32] = field(init=False)

    def __post_init__(self) -> None:
        _, height, width, channels = self.dataset.pixels.shape
        self._task = Task(channels, height, width, len(self.dataset.classes))
        count = _MAX_MATRIX_SIZE // len(self.indices)
        self._landmark_count = int(min(len(self.indices), np.clip(count, *_LANDMARK_COUNT_RANGE)))
        self._throughput = ThroughputModel(_INFERENCE_RATIO)
        self._space = PretrainedSpace(self._task)

    def run(self, backbones: Sequence[Backbone]) -> None:
        """Run the cheapest of `backbones` briefly, then the largest networks that still fit."""
        if not backbones:
            self._run_patch_pass()
            return
        backbone_by_name = {backbone.name: backbone for backbone in backbones}
        self._space = PretrainedSpace(self._task, tuple(backbone_by_name))
        families = sorted(
            map(self._list_sizes, self._space.get_baseline_families()),
            key=lambda family: self._space.compute_cost(family[-1]).macs,
        )
        arch = self._select_arch(families[0][::-1], _FIRST_PASS_TIME_FRACTION) or families[0][0]
        candidates = [
            candidate
            for family in reversed(families)
            for candidate in reversed(family)
            if candidate is family[-1] or prod(candidate.size) >= _MIN_LATER_RESOLUTION**2
        ]
        for _ in range(_MAX_PASS_COUNT):
            try:
                self._run_backbone_pass(arch, backbone_by_name[arch.layout.name])
            except _PassTimeoutError as error:
                operations = self._space.count_operations(arch)
                self._throughput.measurements = {operations: error.seconds_per_image}
            else:
                min_pixel_count = _MIN_PIXEL_GAIN * prod(arch.size)
                candidates = [
                    candidate
                    for candidate in candidates
                    if candidate.layout != arch.layout or prod(candidate.size) >= min_pixel_count
                ]
            is_complete = len(self.neighbor_distances) == len(self.indices)
            next_arch = is_complete and self._select_arch(candidates, _LATER_PASS_TIME_FRACTION)
            if not next_arch:
                break
            arch = next_arch

    @property
    def _available_seconds(self) -> float:
        class_seconds = self._landmark_count * self._task.class_count * _CLASS_SECONDS
        closing_seconds = len(self.indices) * (_CLOSING_SECONDS_PER_IMAGE + class_seconds)
        return self.time_budget.remaining_seconds - _CLOSING_SECONDS - closing_seconds

    def _list_sizes(self, family: Sequence[PretrainedArch]) -> list[PretrainedArch]:
        """Return the members of `family`, a backbone at ascending sizes, that suit the images."""
        max_pixel_count = min(
            PRETRAINING_RESOLUTION**2, _MAX_ENLARGEMENT**2 * self._task.height * self._task.width
        )
        archs = [arch for arch in family if prod(arch.size) >= _MIN_RESOLUTION**2] or [family[-1]]
        return [arch for arch in archs if prod(arch.size) <= max_pixel_count] or archs[:1]

    def _select_arch(
        self, candidates: Sequence[PretrainedArch], time_fraction: float
    ) -> PretrainedArch | None:
        """Return the first of `candidates` that fits in `time_fraction` of the available time."""

        def is_affordable(arch: PretrainedArch) -> bool:
            seconds = self._throughput.predict_seconds_per_image(self._space.count_operations(arch))
            seconds += self._landmark_count * _KERNEL_SECONDS
            return len(self.indices) * seconds <= time_fraction * self._available_seconds

        for _ in range(_MAX_MEASUREMENT_COUNT):
            if (arch := next(filter(is_affordable, candidates), None)) is None:
                return None
            operations = self._space.count_operations(arch)
            if self._throughput.has_measurement_near(operations, _TRUSTED_WORK_RATIO):
                break
            self._throughput.measurements[operations] = measure_inference_seconds(
                arch, self._space.get_input_task(arch), self.device_config
            )
        return next(filter(is_affordable, candidates), None)

    def _run_backbone_pass(self, arch: PretrainedArch, backbone: Backbone) -> None:
        trainer = self._create_trainer(arch.size)
        weights = load_backbone_weights(SharedBackbone.share(backbone, InlineExecutor()))
        network = build_inherited_network(trainer, arch, weights, self.indices)
        self._run_pass(
            f"{backbone.name} at {arch.size[0]}x{arch.size[1]}",
            lambda indices: iterate_outputs(
                trainer, network, indices, lambda images: extract_feature_sets(network, images)
            ),
        )

    def _run_patch_pass(self) -> None:
        trainer = self._create_trainer(PATCH_INPUT_SIZE)

        def iterate_images(indices: Indices) -> Iterator[Tensor]:
            for batch in split_into_batches(trainer, indices):
                yield to_network_input(trainer.pixels[batch]).cpu()

        sample = torch.cat(list(iterate_images(self.indices[:_PATCH_SAMPLE_IMAGE_COUNT])))
        extractor = PatchFeatureExtractor(sample)
        self._run_pass(
            PATCH_FEATURES_NAME,
            lambda indices: map(extractor.extract_feature_sets, iterate_images(indices)),
        )

    def _create_trainer(self, size: tuple[int, int]) -> Trainer:
        return Trainer(
            self.dataset.pixels,
            self.dataset.labels,
            task=replace(self._task, height=size[0], width=size[1]),
            device_config=self.device_config,
            seed=0,
        )

    def _run_pass(
        self, name: str, iterate_batches: Callable[[Indices], Iterable[FeatureSets]]
    ) -> None:
        self.observer.start_stage(f"Computing features with {name}")
        chunks = self._iterate_chunks(iterate_batches)
        classifiers = fit_feature_classifiers(chunks, self.group_ids)
        self.classifiers += classifiers
        self.neighbor_distances = np.mean([distances for _, distances in classifiers], axis=0)
        self.names.append(name)

    def _iterate_chunks(
        self, iterate_batches: Callable[[Indices], Iterable[FeatureSets]]
    ) -> Iterator[FeatureSets]:
        """Yield the features of consecutive images, as many at a time as there are landmarks."""
        start_time = time.monotonic()
        done_count = 0
        for start in range(0, len(self.indices), self._landmark_count):
            batches = []
            for batch in iterate_batches(self.indices[start : start + self._landmark_count]):
                batches.append(batch)
                done_count += len(batch[0][0])
                self.observer.report_progress(done_count / len(self.indices))
                if self._should_stop(done_count, time.monotonic() - start_time):
                    yield _concatenate_batches(batches)
                    return
            yield _concatenate_batches(batches)

    def _should_stop(self, done_count: int, elapsed_seconds: float) -> bool:
        """Return whether the first pass is out of time; raise if a later one will be."""
        if not self.classifiers:
            kernel_seconds = min(done_count, self._landmark_count) ** 2 * _KERNEL_SECONDS
            return done_count >= _MIN_IMAGE_COUNT and self._available_seconds < kernel_seconds
        seconds_per_image = elapsed_seconds / done_count
        pending_count = len(self.indices) - done_count
        is_projectable = done_count >= _MIN_PROJECTION_FRACTION * len(self.indices)
        pending_seconds = pending_count * seconds_per_image if is_projectable else 0
        if pending_count and pending_seconds > self._available_seconds:
            raise _PassTimeoutError(seconds_per_image)
        return False


def extract_feature_sets(network: PretrainedClassifier, images: Tensor) -> FeatureSets:
    """Return the features of some intermediate layers as one set, and the last as another."""
    trunk = network.trunk
    state = trunk.embed_images(network.normalize(images))
    features_by_depth = {}
    for index in range(trunk.depth):
        state, features = trunk.probe_layer(index, state)
        if features is not None and index:
            features_by_depth[index] = features
    last_set = [trunk.pool_features(state).float().cpu()]
    if not features_by_depth:
        return [last_set]
    depths = np.array(list(features_by_depth))
    distances = np.abs(np.subtract.outer(_INTERMEDIATE_DEPTH_FRACTIONS, depths / trunk.depth))
    selected_depths = np.unique(depths[distances.argmin(axis=1)]).tolist()
    return [[features_by_depth[depth].float().cpu() for depth in selected_depths], last_set]


def _concatenate_batches(batches: Sequence[FeatureSets]) -> FeatureSets:
    return [
        [torch.cat(blocks) for blocks in zip(*feature_sets, strict=True)]
        for feature_sets in zip(*batches, strict=True)
    ]
