"""The training loop of the learned encoders."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from evocell.core.types import Fidelity
from evocell.encodings.learned.base import Encoder, GraphTensors

_HELD_OUT_FRACTION = 0.05
_MAX_EVALUATION_PAIR_COUNT = 4_096
_EVALUATION_BATCH_SIZE = 512
_WARMUP_FRACTION = 0.03


@dataclass(frozen=True, slots=True)
class EncoderSchedule:
    """Optimizer settings. Training ends after `epochs` or `seconds`, whichever is reached first."""

    epochs: float | None
    seconds: float | None
    batch_size: int
    learning_rate: float
    weight_decay: float


class TrainingStep(NamedTuple):
    """The completed fraction of the schedule, and the number of pairs trained on so far."""

    progress: float
    processed_pair_count: int


def split_held_out(
    graph_count: int, rng: np.random.Generator
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Split `range(graph_count)` at random into training indices and held-out indices."""
    indices = rng.permutation(graph_count)
    held_out_count = max(1, round(_HELD_OUT_FRACTION * graph_count))
    return indices[held_out_count:], indices[:held_out_count]


@torch.no_grad()
def evaluate_encoder(encoder: Encoder, graphs: GraphTensors, pairs: Tensor) -> float:
    """Return the mean loss on a sample of `pairs`, which index `graphs`.

    The sample and the noise have a fixed seed, so that successive evaluations are comparable.
    """
    encoder.eval()
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        sample = pairs[torch.randperm(len(pairs))[:_MAX_EVALUATION_PAIR_COUNT]]
        total_loss = sum(
            len(batch) * float(_compute_batch_loss(encoder, graphs, batch))
            for batch in sample.split(_EVALUATION_BATCH_SIZE)
        )
    return total_loss / len(sample)


def train_encoder(
    encoder: Encoder, graphs: GraphTensors, pairs: Tensor, schedule: EncoderSchedule
) -> Iterator[TrainingStep]:
    """Train `encoder` with AdamW, linear warmup and linear decay, and yield after each step.

    Args:
        encoder: The model to train in place. It may be evaluated between steps.
        graphs: All graphs.
        pairs: The training examples as indices into `graphs`, shape (pair_count, 2).
        schedule: Duration and optimizer settings.
    """
    start_time = time.monotonic()
    optimizer = torch.optim.AdamW(
        encoder.parameters(), weight_decay=schedule.weight_decay, fused=True
    )
    max_pair_count = ceil(schedule.epochs * len(pairs)) if schedule.epochs else None
    budget = Fidelity(max_pair_count, schedule.seconds)
    processed_pair_count = 0
    progress = 0.0
    for batch in _generate_batches(pairs, schedule.batch_size):
        learning_rate_scale = min(0.1 + progress / _WARMUP_FRACTION, 1 - progress)
        optimizer.param_groups[0]["lr"] = schedule.learning_rate * learning_rate_scale
        encoder.train()
        _compute_batch_loss(encoder, graphs, batch).backward()
        torch.nn.utils.clip_grad_norm_(encoder.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        processed_pair_count += len(batch)
        progress = budget.get_progress(processed_pair_count, time.monotonic() - start_time)
        yield TrainingStep(progress, processed_pair_count)
        if progress == 1:
            return


def _generate_batches(pairs: Tensor, batch_size: int) -> Iterator[Tensor]:
    """Yield shuffled batches indefinitely. An epoch's remainder is spread over its batches."""
    batches_per_epoch = max(1, len(pairs) // batch_size)
    while True:
        yield from pairs[torch.randperm(len(pairs))].tensor_split(batches_per_epoch)


def _compute_batch_loss(encoder: Encoder, graphs: GraphTensors, pairs: Tensor) -> Tensor:
    return encoder.compute_loss(
        graphs.select_graphs(pairs[:, 0]), graphs.select_graphs(pairs[:, 1])
    )
