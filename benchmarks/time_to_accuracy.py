"""The time that a training needs for a target accuracy, from runs of different lengths."""

from collections.abc import Callable, Sequence
from math import inf
from typing import NamedTuple

import numpy as np


class Measurement(NamedTuple):
    """A command's wall-clock time, and the accuracy of its model."""

    seconds: float
    accuracy: float


def measure_time_to_target(
    train: Callable[[float], Measurement],
    target_accuracy: float,
    *,
    initial_epochs: float,
    epoch_multiplier: float,
    max_run_count: int,
) -> tuple[float, list[Measurement]]:
    """Vary the epochs passed to `train` until two consecutive runs bracket `target_accuracy`.

    Returns:
        The seconds at the target, interpolated between those two runs; and all runs. If
        `max_run_count` runs are all above the target, the seconds are the fastest run's. If they
        are all below it, the seconds are infinite.
    """
    epochs = initial_epochs
    runs = [train(epochs)]
    starts_above_target = runs[0].accuracy >= target_accuracy
    while (runs[-1].accuracy >= target_accuracy) == starts_above_target:
        if len(runs) == max_run_count:
            return min(run.seconds for run in runs) if starts_above_target else inf, runs
        epochs = epochs / epoch_multiplier if starts_above_target else epochs * epoch_multiplier
        runs.append(train(epochs))
    lower, upper = sorted(runs[-2:], key=lambda run: run.accuracy)
    seconds = np.interp(
        target_accuracy, [lower.accuracy, upper.accuracy], [lower.seconds, upper.seconds]
    )
    return float(seconds), runs


def format_runs(runs: Sequence[Measurement]) -> str:
    return ", ".join(f"{run.accuracy:.1%} in {run.seconds:.0f} s" for run in runs)


def format_seconds(seconds: float) -> str:
    return "not reached" if seconds == inf else f"{seconds:.0f}"
