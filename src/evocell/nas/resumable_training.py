"""A final training as a job that sends checkpoints, and resumes from them if its worker is lost."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from math import isfinite

from torch import Tensor

from evocell.core.types import Fidelity
from evocell.data.fingerprints import Indices
from evocell.execution.executor import Job
from evocell.execution.messages import report_checkpoint
from evocell.pipeline.throughput import estimate_seconds_per_image
from evocell.pipeline.train_model import estimate_heartbeat_interval, train_model
from evocell.pipeline.training_context import TrainingContext
from evocell.spaces.base import OperationCounts
from evocell.training.checkpointing import (
    CHECKPOINT_INTERVAL_SECONDS,
    CheckpointWriter,
    get_checkpoint_progress,
)
from evocell.training.job import TrainingJob, TrainingResult

type TrainingState = Mapping[str, Tensor]

_MIN_CHECKPOINT_COUNT = 20
_MIN_CHECKPOINT_INTERVAL_SECONDS = 1.0


def create_resumable_job(
    context: TrainingContext,
    training_job: TrainingJob,
    *,
    operations: OperationCounts,
    valid_sample: Indices,
    state: TrainingState | None,
    deadline: float,
    on_progress: Callable[[float], None],
    on_checkpoint: Callable[[TrainingState], None],
) -> Job[TrainingResult]:
    """Return a job that runs `training_job` from any `state`, and ends by `deadline`.

    Args:
        context: The images and the device.
        training_job: A training whose budget is limited only in images.
        operations: Those of its architecture.
        valid_sample: The images for the logit adjustment.
        state: The latest checkpoint.
        deadline: A value of `time.monotonic`, or infinity.
        on_progress: Receives the completed fraction.
        on_checkpoint: Stores a checkpoint.
    """

    def save_checkpoint(new_state: TrainingState) -> None:
        nonlocal state
        state = new_state
        on_checkpoint(new_state)

    def create_function() -> Callable[[], TrainingResult]:
        job = _fit_job_to_deadline(training_job, state, deadline)
        interval = _get_checkpoint_interval(job.budget, estimate_seconds_per_image(operations))
        return partial(_train_in_worker, context, job, valid_sample, interval)

    return Job(
        create_function(),
        on_progress=on_progress,
        on_checkpoint=save_checkpoint,
        expected_heartbeat_interval=estimate_heartbeat_interval(
            operations, training_job.recipe, len(valid_sample)
        ),
        retry_factory=create_function,
    )


def get_remaining_fraction(state: TrainingState | None) -> float:
    """Return the fraction of a training that is left after `state`; always positive."""
    return max(1e-6, 1 - get_checkpoint_progress(state).fraction) if state else 1.0


def _fit_job_to_deadline(
    job: TrainingJob, state: Mapping[str, Tensor] | None, deadline: float
) -> TrainingJob:
    """Return `job`, resumed from any `state`, with a time budget that ends at `deadline`."""
    seconds = max(0.0, deadline - time.monotonic())
    if state:
        seconds += get_checkpoint_progress(state).seconds
        job = replace(job, resume_state=state, initial_weights=None)
    return replace(job, budget=replace(job.budget, seconds=seconds if isfinite(seconds) else None))


def _get_checkpoint_interval(budget: Fidelity, seconds_per_image: float) -> float:
    expected_seconds = (budget.image_count or 0) * seconds_per_image
    if budget.seconds is not None:
        expected_seconds = min(expected_seconds, budget.seconds)
    interval = max(_MIN_CHECKPOINT_INTERVAL_SECONDS, expected_seconds / _MIN_CHECKPOINT_COUNT)
    return min(interval, CHECKPOINT_INTERVAL_SECONDS)


def _train_in_worker(
    context: TrainingContext, job: TrainingJob, valid_sample: Indices, checkpoint_interval: float
) -> TrainingResult:
    """Run `job`, sending checkpoints to the driver, so that a worker needs no file system."""

    def send_checkpoint(state: Mapping[str, Tensor]) -> None:
        report_checkpoint(
            {key: value.detach().to("cpu", copy=True) for key, value in state.items()}
        )

    return train_model(
        context,
        job,
        logit_adjustment_indices=valid_sample,
        checkpoint_writer=CheckpointWriter(send_checkpoint, checkpoint_interval),
    )
