"""The `Evaluator` of a search on images: a short training from scratch, then validation."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

from evocell.core.types import Fidelity
from evocell.data.fingerprints import Indices
from evocell.evaluation.metrics import SmoothScores
from evocell.execution.executor import Job
from evocell.execution.messages import report_progress
from evocell.pipeline.train_model import estimate_heartbeat_interval
from evocell.pipeline.training_context import TrainingContext
from evocell.spaces.base import ImageSpace
from evocell.training.job import TrainingJob
from evocell.training.recipes import Recipe


@dataclass(frozen=True, kw_only=True)
class TrainingEvaluator:
    space: ImageSpace[Any]
    context: TrainingContext
    recipe: Recipe
    train_indices: Indices
    valid_indices: Indices
    on_progress: Callable[[float], None]

    def create_job(self, arch: Hashable, fidelity: Fidelity) -> Job[SmoothScores]:
        training_job = TrainingJob(
            arch=arch, recipe=self.recipe, budget=fidelity, train_indices=self.train_indices
        )
        return Job(
            partial(_train_and_validate, self.context, training_job, self.valid_indices),
            on_progress=self.on_progress,
            expected_heartbeat_interval=estimate_heartbeat_interval(
                self.space.count_operations(arch), self.recipe, len(self.valid_indices)
            ),
        )


def _train_and_validate(
    context: TrainingContext, job: TrainingJob, valid_indices: Indices
) -> SmoothScores:
    trainer = context.create_trainer()
    job = context.complete_job(trainer, job)
    return trainer.validate(trainer.train(job, on_progress=report_progress), valid_indices)
