"""The data set of a benchmark that calls the trainer directly."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

from evocell.core.progress import ProgressObserver
from evocell.core.types import Fidelity, Task
from evocell.data.readers.registry import open_source
from evocell.data.splits import SplitDataset
from evocell.pipeline.prepare_data import infer_task, prepare_data
from evocell.training.device import select_device
from evocell.training.job import TrainingJob
from evocell.training.recipes import RECIPES
from evocell.training.trainer import Trainer


@dataclass(frozen=True)
class ImageData:
    """A data set, decoded and split as a search would do it."""

    splits: SplitDataset
    task: Task

    @classmethod
    def load(cls, path: str, max_resolution: int = 32) -> Self:
        source = open_source(path)
        task = infer_task(source, None, max_resolution)
        return cls(*prepare_data(source, task, observer=ProgressObserver()))

    def create_trainer(self, seed: int) -> Trainer:
        dataset = self.splits.dataset
        return Trainer(
            dataset.pixels, dataset.labels, task=self.task, device_config=select_device(), seed=seed
        )

    def create_job(self, arch: Hashable, budget: Fidelity, flip: bool | None = None) -> TrainingJob:
        """Return a job on the training split with the `fast` recipe; `flip` overrides its flips."""
        train_indices = self.splits.train_indices
        recipe = RECIPES["fast"].for_image_count(len(train_indices))
        if flip is not None:
            recipe = recipe.with_flip(flip)
        return TrainingJob(arch=arch, recipe=recipe, budget=budget, train_indices=train_indices)
