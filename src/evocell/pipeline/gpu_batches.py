"""Batch sizes for a CUDA GPU, which the recipes' own leave mostly idle."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import inf
from typing import Any

from evocell.core.types import Task
from evocell.training.device import DeviceConfig
from evocell.training.recipes import Recipe

_MAX_SCRATCH_BATCH_SIZE = 512
_MAX_FINE_TUNING_BATCH_SIZE = 256
_MIN_STEP_COUNT = 600
_MIN_STEPS_PER_EPOCH = 20


@dataclass(frozen=True)
class BatchScaler:
    """Enlarges the batches of trainings on CUDA. On other devices, it changes nothing.

    Attributes:
        device_config: The device that trains.
        train_image_count: The images in one epoch.
        overrides: The user's recipe settings, which are kept.
    """

    device_config: DeviceConfig
    train_image_count: int
    overrides: Mapping[str, Any]

    def scale_recipe(self, recipe: Recipe, task: Task, image_count: float = inf) -> Recipe:
        """Double the batch size while enough steps remain and the GPU has the memory.

        Args:
            recipe: It is returned as it is if it is published.
            task: The network's input shape.
            image_count: The images that the training will see, over all epochs.
        """
        if recipe.published or "batch_size" in self.overrides:
            return recipe
        is_fine_tuning = recipe.has_relative_muon_rate
        max_batch_size = min(
            _MAX_FINE_TUNING_BATCH_SIZE if is_fine_tuning else _MAX_SCRATCH_BATCH_SIZE,
            self.device_config.gpu_batch_pixel_count / (task.height * task.width),
            self.train_image_count / _MIN_STEPS_PER_EPOCH,
            image_count / _MIN_STEP_COUNT,
        )
        while 2 * recipe.batch_size <= max_batch_size:
            # The weight decay keeps its timescale in epochs.
            recipe = replace(
                recipe, batch_size=2 * recipe.batch_size, weight_decay=2 * recipe.weight_decay
            )
        return recipe.with_settings(self.overrides)
