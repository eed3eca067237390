"""Periodic checkpoints of a training state.

A training state is a flat mapping of tensors (format version 2):

    step_count, images_seen      Counters.
    progress, elapsed_seconds    The fraction of the budget used, and the training time.
    learning_curve               Shape (point_count, 3): the fields of `CurvePoint`.
    loss_sum                     The loss summed over the images since the last curve point.
    index_queue                  The shuffled image indices that have not been batched yet.
    rng.global                   torch's global CPU generator.
    rng.data.DEVICE              The generator for shuffling and augmentation.
    model.NAME                   The state dict of `TrainingLoss`: `network.*` and `heads.*`.
    optimizer.NAME.BUFFER        Optimizer state of the parameter `model.NAME`, such as `exp_avg`.
    ema.NAME                     The moving average of `model.network.NAME`.
"""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from torch import Tensor

CHECKPOINT_INTERVAL_SECONDS = 30.0
# The interval grows to this multiple of the last write's duration, so writes take at most 2%.
_MIN_INTERVAL_TO_WRITE_RATIO = 50


class CheckpointProgress(NamedTuple):
    """The `fraction` of the budget and the `seconds` of training that a checkpoint covers."""

    fraction: float
    seconds: float


def get_checkpoint_progress(state: Mapping[str, Tensor]) -> CheckpointProgress:
    """Return the progress recorded in `state`, a result of `TrainingLoop.state_dict`."""
    return CheckpointProgress(float(state["progress"]), float(state["elapsed_seconds"]))


class CheckpointWriter:
    """Decides when a checkpoint is due and passes training states to `save`.

    Args:
        save: Stores a training state. The tensors are the live ones on the training device, so
            it must serialize or copy them before it returns.
        interval_seconds: The minimum time between periodic checkpoints.
    """

    def __init__(
        self, save: Callable[[Mapping[str, Tensor]], None], interval_seconds: float
    ) -> None:
        self._save = save
        self._interval_seconds = interval_seconds
        self._next_write_time = time.monotonic() + interval_seconds

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._next_write_time

    def write(self, state: Mapping[str, Tensor]) -> None:
        """Save `state` and schedule the next checkpoint."""
        start_time = time.monotonic()
        self._save(state)
        end_time = time.monotonic()
        min_interval_seconds = _MIN_INTERVAL_TO_WRITE_RATIO * (end_time - start_time)
        self._next_write_time = end_time + max(self._interval_seconds, min_interval_seconds)
