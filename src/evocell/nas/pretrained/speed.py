"""How long it takes to run, train, export and test a network."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property, partial

from evocell.execution.executor import Executor, Job, run_job
from evocell.execution.resources import get_usable_core_count
from evocell.nas.front_quantization import estimate_quantization_seconds
from evocell.nas.pretrained.candidates import Candidates
from evocell.pipeline.gpu_batches import BatchScaler
from evocell.pipeline.gpu_scoring import estimate_gpu_scoring_seconds, should_score_on_gpu
from evocell.pipeline.model_inputs import estimate_resizing_seconds
from evocell.pipeline.throughput import ThroughputModel
from evocell.pipeline.train_model import estimate_heartbeat_interval
from evocell.pipeline.training_context import DeviceRequest
from evocell.training.recipes import FINE_TUNING_RECIPE

# Before any measurement, the times relative to the nominal time to train from scratch.
_INFERENCE_RATIO = 0.35
_FINE_TUNING_RATIO = 1.0
_SINGLE_THREAD_LATENCY_RATIO = 0.5
# On a GPU, testing in float32 takes this many times as long as inference in mixed precision.
_GPU_FLOAT32_RATIO = 6.0
_EXPORT_BASE_SECONDS = 0.3
_EXPORT_SECONDS_PER_LAYER = 0.002
_EXPORT_SECONDS_PER_PARAMETER = 1e-7
# A job's speed grows with this power of its threads.
_THREAD_SCALING_EXPONENT = 0.75
_NOMINAL_CORE_COUNT = 2
_MAX_MEASUREMENT_COUNT = 3
# A measurement of one network is trusted for others within this factor of its work.
_TRUSTED_WORK_RATIO = 1.7


@dataclass
class SpeedModel:
    """Predicts seconds per image for a job that has a device to itself.

    Without `is_timed`, nothing is measured, so that a seed reproduces the search.
    """

    candidates: Candidates
    executor: Executor
    device_request: DeviceRequest
    batch_scaler: BatchScaler
    test_image_count: int
    is_timed: bool
    _export_slowdown: float = 1.0
    _inference: ThroughputModel = field(default_factory=lambda: ThroughputModel(_INFERENCE_RATIO))
    _training: ThroughputModel = field(default_factory=lambda: ThroughputModel(_FINE_TUNING_RATIO))
    _latency: ThroughputModel = field(
        default_factory=lambda: ThroughputModel(_SINGLE_THREAD_LATENCY_RATIO)
    )

    def __post_init__(self) -> None:
        if self.plans_for_gpu:
            self._inference.device = self._training.device = "cuda"

    @property
    def plans_for_gpu(self) -> bool:
        """Whether the predictions are for a GPU. Those without `is_timed` are never."""
        return self.is_timed and self.batch_scaler.device_config.device == "cuda"

    @property
    def contention_factor(self) -> float:
        """How much slower a job is when every worker has one."""
        workers_per_device = self.executor.slot_count / self.executor.device_count
        return float(workers_per_device**_THREAD_SCALING_EXPONENT)

    @cached_property
    def _core_count(self) -> int:
        return get_usable_core_count() if self.is_timed else _NOMINAL_CORE_COUNT

    def predict_inference(self, arch: Hashable) -> float:
        return self._inference.predict_seconds_per_image(self.candidates.count_operations(arch))

    def predict_training(self, arch: Hashable) -> float:
        return self._training.predict_seconds_per_image(self.candidates.count_operations(arch))

    def predict_testing(self, arch: Hashable) -> float:
        """Return the seconds per test image, on this machine's CPU or, if it repays, its GPU."""
        operations = self.candidates.count_operations(arch)
        task = self.candidates.get_input_task(arch)
        image_count = self.test_image_count
        if self.plans_for_gpu and should_score_on_gpu(
            "cuda", macs=operations.macs, image_count=image_count
        ):
            seconds = _GPU_FLOAT32_RATIO * self.predict_inference(arch)
            return estimate_gpu_scoring_seconds(task, image_count, seconds) / image_count
        latency = self._latency.predict_seconds_per_image(operations)
        # Each core runs batches of its own.
        return latency / self._core_count + estimate_resizing_seconds(task, image_count=1)

    def predict_export(self, arch: Hashable) -> float:
        """Return the seconds to export and verify `arch` and, with `int8`, to quantize it."""
        seconds = self._export_slowdown * self._estimate_export(arch)
        if self.candidates.meter.int8:
            seconds += estimate_quantization_seconds(self.candidates.count_operations(arch))
        return seconds

    def record_short_training(
        self, arch: Hashable, *, training_seconds: float, inference_seconds: float
    ) -> None:
        """Correct the predictions by the times per image of a job that shared its device."""
        if self.is_timed:
            operations = self.candidates.count_operations(arch)
            self._training.measurements[operations] = training_seconds / self.contention_factor
            self._inference.measurements[operations] = inference_seconds / self.contention_factor

    def record_export(self, arch: Hashable, seconds: float) -> None:
        if self.is_timed:
            self._export_slowdown = seconds / self._estimate_export(arch)

    def record_latency(self, arch: Hashable, latency_ms: float, thread_count: int) -> None:
        if self.is_timed:
            seconds = latency_ms / 1000 * thread_count**_THREAD_SCALING_EXPONENT
            self._latency.measurements[self.candidates.count_operations(arch)] = seconds

    def select_measured[Arch: Hashable](
        self, select: Callable[[], Arch | None], *, for_training: bool
    ) -> Arch | None:
        """Call `select`, and time its choice, until it chooses a network of known speed."""
        model = self._training if for_training else self._inference
        for _ in range(_MAX_MEASUREMENT_COUNT):
            arch = select()
            if arch is None or not self.is_timed:
                return arch
            operations = self.candidates.count_operations(arch)
            if model.has_measurement_near(operations, _TRUSTED_WORK_RATIO):
                return arch
            model.measurements[operations] = self._measure(arch, for_training=for_training)
        return select()

    def _estimate_export(self, arch: Hashable) -> float:
        operations = self.candidates.count_operations(arch)
        return (
            _EXPORT_BASE_SECONDS
            + _EXPORT_SECONDS_PER_LAYER * operations.layer_count
            + _EXPORT_SECONDS_PER_PARAMETER * operations.parameter_count
        )

    def _measure(self, arch: Hashable, *, for_training: bool) -> float:
        task = self.candidates.get_input_task(arch)
        request = self.device_request
        if for_training:
            recipe = self.batch_scaler.scale_recipe(FINE_TUNING_RECIPE, task)
            function = partial(request.measure_seconds_per_image, arch, task, recipe)
        else:
            function = partial(request.measure_inference_seconds, arch, task)
        interval = estimate_heartbeat_interval(
            self.candidates.count_operations(arch), FINE_TUNING_RECIPE, 0
        )
        return run_job(self.executor, Job(function, expected_heartbeat_interval=interval))
