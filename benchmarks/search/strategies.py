# /// script
# dependencies = ["optuna==5.1.0"]
# ///
"""`auto` on images, compared with `nsga2` and an Optuna sampler that have twice the time.

    python -m benchmarks.search.strategies DATA... [--seconds 300]

All three use the same space, baselines, promotion and final training. The sampler's trials get the
same fraction of the time as those of `--strategy nsga2`.

The hypervolume is of test score over log MACs, within one range of MACs for all three fronts. It
equals the mean over that range of the best available score, or of chance where there is no model.
"""

import argparse
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import moocore
import numpy as np

import evocell
from benchmarks.common import print_header, print_row
from benchmarks.search.samplers import SAMPLERS, OptunaStrategy
from evocell.nas import session

# How far the range extends beyond the most expensive model, as a fraction of the range of log MACs.
REFERENCE_POINT_MARGIN = 0.1


class Front(NamedTuple):
    """A search's Pareto front, cheapest model first."""

    log_macs: np.ndarray
    test_scores: np.ndarray
    chance_score: float


def search_front(data: str, strategy: str, *, seconds: float, seed: int) -> Front:
    """Search `data` with `strategy`, the name of a built-in strategy or of an Optuna sampler."""
    is_optuna = strategy in SAMPLERS
    with tempfile.TemporaryDirectory() as run_directory, ExitStack() as patches:
        if is_optuna:
            patches.enter_context(
                mock.patch.object(
                    session, "create_strategy", lambda _, context: OptunaStrategy(strategy, context)
                )
            )
        run = evocell.search(
            data,
            time=seconds,
            seed=seed,
            out=run_directory,
            space="hybrid",
            strategy="nsga2" if is_optuna else strategy,
            quiet=True,
        )
        return Front(
            log_macs=np.log([model.macs for model in run.front]),
            test_scores=np.array([model.test_score for model in run.front]),
            chance_score=1 / len(run.best.classes),
        )


def compute_hypervolume(front: Front, min_log_macs: float, max_log_macs: float) -> float:
    """Return the mean of the best test score of `front` from `min_log_macs` to `max_log_macs`."""
    points = np.column_stack([np.maximum(front.log_macs, min_log_macs), -front.test_scores])
    area = moocore.hypervolume(points, ref=(max_log_macs, -front.chance_score))
    return area / (max_log_macs - min_log_macs) + front.chance_score


def format_front(front: Front) -> str:
    points = zip(np.exp(front.log_macs), front.test_scores, strict=True)
    return ", ".join(f"{macs / 1e6:.3g}M {score:.1%}" for macs, score in points)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", nargs="+")
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--sampler", choices=SAMPLERS, default="TPESampler")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    seconds_by_strategy = {
        "auto": arguments.seconds,
        "nsga2": 2 * arguments.seconds,
        arguments.sampler: 2 * arguments.seconds,
    }
    print_header("Data", "Strategy", "Seconds", "Hypervolume", "Front: MACs and test accuracy")
    for data in arguments.data:
        fronts = {
            strategy: search_front(data, strategy, seconds=seconds, seed=arguments.seed)
            for strategy, seconds in seconds_by_strategy.items()
        }
        all_log_macs = np.concatenate([front.log_macs for front in fronts.values()])
        # The range starts where every front has a model; otherwise one cheap model would dominate.
        min_log_macs = max(front.log_macs[0] for front in fronts.values())
        max_log_macs = all_log_macs.max() + REFERENCE_POINT_MARGIN * np.ptp(all_log_macs)
        for strategy, front in fronts.items():
            print_row(
                Path(data).stem,
                f"`{strategy}`",
                f"{seconds_by_strategy[strategy]:.0f}",
                f"{compute_hypervolume(front, min_log_macs, max_log_macs):.1%}",
                format_front(front),
            )


if __name__ == "__main__":
    main()
