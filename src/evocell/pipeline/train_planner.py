"""The decisions of `train` that depend on its budget: input size, length and recipe."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from math import ceil, inf
from typing import Any

from evocell.core.time_budget import TimeBudget
from evocell.core.types import Fidelity, Task
from evocell.data.source import Source
from evocell.data.splits import SplitDataset, estimate_split_sizes
from evocell.pipeline.finalize_model import (
    count_scored_images,
)
from evocell.pipeline.gpu_batches import BatchScaler
from evocell.pipeline.gpu_scoring import measure_finalizing_seconds
from evocell.pipeline.model_update import ModelUpdate
from evocell.pipeline.prepare_data import (
    get_max_resolution,
    infer_task,
)
from evocell.pipeline.prepare_training import TrainingSetup
from evocell.pipeline.throughput import estimate_image_count
from evocell.pipeline.transfer_learning import (
    adapt_fine_tuning_recipe,
    select_input_size,
)
from evocell.settings.schema import TrainSettings
from evocell.spaces.base import ImageSpace, OperationCounts
from evocell.spaces.pretrained.space import PRETRAINING_RESOLUTION
from evocell.storage.checkpoints import TrainCheckpointMetadata
from evocell.training.device import DeviceConfig
from evocell.training.recipes import RECIPES, Recipe

# Converts a budget in epochs to an approximate duration.
_NOMINAL_IMAGES_PER_SECOND = 1000
# The validation images on which a fine-tuned backbone is compared with the frozen one.
COMPARISON_IMAGE_COUNT = 400
# With time for fewer epochs, a frozen model stays frozen.
_MIN_FINE_TUNING_EPOCHS = 3
_HEAD_FRACTION = 0.2
_MAX_HEAD_IMAGE_COUNT = 1_500
# The time to compute the signature by which a model recognizes a training image.
_SIGNATURE_SECONDS_PER_IMAGE = 2e-5


@dataclass(frozen=True, kw_only=True)
class TrainPlanner:
    """Plans a training from scratch, from a backbone, or from the model of `update`.

    Attributes:
        stored: The description of the interrupted training to resume, if any.
    """

    settings: TrainSettings
    device_config: DeviceConfig
    time_budget: TimeBudget
    update: ModelUpdate | None
    stored: TrainCheckpointMetadata | None

    @property
    def epochs(self) -> float | None:
        """The length in epochs, unless only the time limits it."""
        has_time_limit = self.time_budget.total_seconds is not None
        return self.settings.epochs or (
            None if has_time_limit else RECIPES[self.settings.recipe].epochs
        )

    def should_refit_head_only(self, operations: OperationCounts, data: SplitDataset) -> bool:
        """Return whether the parent is frozen, and the time too short to gain by fine-tuning it."""
        settings = self.settings
        has_custom_training = (
            self.epochs or settings.recipe_overrides or RECIPES[settings.recipe].published
        )
        if not (self.update and self.update.is_frozen) or has_custom_training:
            return False
        if self.stored or self.device_config.device != "cpu":
            return False
        budget = Fidelity(seconds=self.time_budget.total_seconds)
        epochs = estimate_image_count(budget, operations) / len(data.train_indices)
        return epochs < _MIN_FINE_TUNING_EPOCHS

    def get_head_budget(self, train_image_count: int) -> Fidelity:
        """Return the part of the budget for the head that fine-tuning starts from."""
        seconds = self.time_budget.total_seconds
        image_count = _HEAD_FRACTION * (self.epochs or inf) * train_image_count
        return Fidelity(
            ceil(min(_MAX_HEAD_IMAGE_COUNT, image_count)), seconds and _HEAD_FRACTION * seconds
        )

    def estimate_duration(self, source: Source) -> float:
        """Return the approximate seconds of the command, even if it has no time limit."""
        if self.time_budget.total_seconds is not None:
            return self.time_budget.total_seconds
        train_image_count, _ = estimate_split_sizes(source)
        return (self.epochs or 0) * train_image_count / _NOMINAL_IMAGES_PER_SECOND

    def infer_task(self, source: Source, backbone_arch_text: str | None) -> Task:
        """Return the input of the network. `backbone_arch_text` is that of a new sub-network."""
        size = self.settings.image_size
        if size is None and self.update:
            size = self.update.parent.task.height, self.update.parent.task.width
        if size is None and backbone_arch_text:
            size = select_input_size(
                backbone_arch_text,
                infer_task(source, None, PRETRAINING_RESOLUTION),
                train_image_count=estimate_split_sizes(source)[0],
                seconds=self.time_budget.total_seconds,
                device=self.device_config.device,
            )
        seconds = self.estimate_duration(source)
        return infer_task(source, size, get_max_resolution(seconds, self.device_config.device))

    def get_budget(
        self, space: ImageSpace[Any], arch: Hashable, setup: TrainingSetup, *, is_compared: bool
    ) -> Fidelity:
        """Return the training's length, which leaves time to export and test the model.

        If `is_compared`, the result is also scored against the network that it started from.
        """
        if stored := self.stored:
            return Fidelity(stored.budget_image_count, stored.budget_seconds)
        image_count = ceil(self.epochs * len(setup.data.train_indices)) if self.epochs else None
        if self.time_budget.total_seconds is None:
            return Fidelity(image_count)
        scored_count = count_scored_images(setup.data, setup.context.metric)
        if self.update:
            scored_count += len(setup.data.test_indices)
        if is_compared:
            scored_count += 2 * len(setup.data.sample_valid_indices(COMPARISON_IMAGE_COUNT))
        export_seconds = measure_finalizing_seconds(
            arch,
            setup.context.task,
            self.settings.device,
            macs=space.compute_cost(arch).macs,
            image_count=scored_count,
        )
        export_seconds += _SIGNATURE_SECONDS_PER_IMAGE * len(setup.data.train_indices)
        return Fidelity(image_count, self.time_budget.get_training_seconds(export_seconds))

    def create_recipe(
        self, space: ImageSpace[Any], arch: Hashable, setup: TrainingSetup, budget: Fidelity
    ) -> Recipe:
        """Return the recipe for as many images as `budget` allows on the device."""
        overrides = self.settings.recipe_overrides
        task = setup.context.task
        train_image_count = len(setup.data.train_indices)
        recipe = self.settings.get_recipe(train_image_count, arch)
        scaler = BatchScaler(self.device_config, train_image_count, overrides)
        if self.device_config.device == "cuda" and budget.seconds is not None:
            # GPUs differ too much for a nominal speed.
            seconds_per_image = setup.context.device_request.measure_seconds_per_image(
                arch, task, scaler.scale_recipe(recipe, task)
            )
            image_count = min(budget.image_count or inf, budget.seconds / seconds_per_image)
        else:
            image_count = estimate_image_count(budget, space.count_operations(arch))
        recipe = scaler.scale_recipe(recipe, task, image_count)
        augmentation = recipe.augmentation.with_symmetries_of(setup.recipe.augmentation)
        recipe = replace(recipe, augmentation=augmentation).with_epochs(self.epochs or 1)
        return adapt_fine_tuning_recipe(recipe, arch, image_count, overrides)
