"""Measuring how fast the workers train."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf
from typing import Any

from evocell.core.time_budget import TimeBudget
from evocell.core.types import Task
from evocell.execution.executor import Executor, Job, run_job
from evocell.pipeline.gpu_batches import BatchScaler
from evocell.pipeline.throughput import ThroughputModel
from evocell.pipeline.train_model import estimate_heartbeat_interval
from evocell.pipeline.training_context import DeviceRequest
from evocell.settings.schema import SearchSettings
from evocell.spaces.base import ImageSpace
from evocell.training.device import DeviceConfig
from evocell.training.recipes import Recipe

# On a CPU, a timed step may take this long, or this fraction of the budget if that is longer.
_STEP_SECONDS = 0.25
_STEP_BUDGET_FRACTION = 0.001
_MIN_BATCH_SIZE = 4


@dataclass
class ThroughputProfiler:
    """Times training steps on `executor`.

    Without a time limit it measures nothing, so that the plan is reproducible.

    Attributes:
        exclusive: The throughput of a job that has a device to itself.
        contended: The throughput of a job with one worker's share of a device.
    """

    settings: SearchSettings
    device_config: DeviceConfig
    executor: Executor
    time_budget: TimeBudget
    exclusive: ThroughputModel = field(init=False)
    contended: ThroughputModel = field(init=False)

    def __post_init__(self) -> None:
        # A number of trials stands for the same work on every device.
        device = "cpu" if self.time_budget.total_seconds is None else self.device_config.device
        self.exclusive = ThroughputModel(device=device)
        self.contended = ThroughputModel(device=device)

    def adapt_recipe(self, recipe: Recipe, task: Task, train_image_count: int) -> Recipe:
        """Return `recipe` with the batch size at which the search trains on its device.

        Larger batches would cost steps in a training whose length is counted in images.
        """
        settings = self.settings
        if self.time_budget.total_seconds is None or settings.trial_epochs or settings.final_epochs:
            return recipe
        scaler = BatchScaler(self.device_config, train_image_count, settings.recipe_overrides)
        return scaler.scale_recipe(recipe, task)

    def measure(
        self,
        space: ImageSpace[Any],
        arch: Hashable,
        train_image_count: int,
        *,
        is_contended: bool = False,
    ) -> None:
        """Add a measurement of `arch` to one of the throughput models, unless it has one."""
        operations = space.count_operations(arch)
        model = self.contended if is_contended else self.exclusive
        total_seconds = self.time_budget.total_seconds
        if total_seconds is None or operations in model.measurements:
            return
        recipe = self.settings.get_recipe(train_image_count)
        recipe = self.adapt_recipe(recipe, space.task, train_image_count)
        if self.device_config.device == "cpu":
            # A full batch of a large network would take a noticeable part of a short budget.
            step_seconds = max(_STEP_SECONDS, _STEP_BUDGET_FRACTION * total_seconds)
            affordable_size = int(step_seconds / model.predict_seconds_per_image(operations))
            batch_size = min(recipe.batch_size, max(_MIN_BATCH_SIZE, affordable_size))
            recipe = replace(recipe, batch_size=batch_size)
        request = DeviceRequest(self.settings.device, self.settings.precision)
        job = Job(
            partial(request.measure_seconds_per_image, arch, space.task, recipe),
            expected_heartbeat_interval=estimate_heartbeat_interval(operations, recipe, 0),
        )
        max_concurrency = inf if is_contended else 1
        model.measurements[operations] = run_job(
            self.executor, job, max_concurrency=max_concurrency
        )

    def predict_seconds_per_image(self, space: ImageSpace[Any], arch: Hashable) -> float:
        """Return the training time per image of `arch` when it has a device to itself."""
        return self.exclusive.predict_seconds_per_image(space.count_operations(arch))

    def estimate_parallel_speedup(self, space: ImageSpace[Any], archs: list[Hashable]) -> float:
        """Return the throughput of all workers on `archs`, relative to one exclusive job."""
        if not self.contended.measurements:
            return 1.0
        operations = [space.count_operations(arch) for arch in archs]
        exclusive_seconds = sum(map(self.exclusive.predict_seconds_per_image, operations))
        contended_seconds = sum(map(self.contended.predict_seconds_per_image, operations))
        return max(1.0, self.executor.slot_count * min(1.0, exclusive_seconds / contended_seconds))
