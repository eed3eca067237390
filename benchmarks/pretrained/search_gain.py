"""What searching gains over a fixed family of sub-networks, and over searching from scratch.

    python -m benchmarks.pretrained.search_gain DATA [--sets NAME...] [--seeds 3] [--seconds 300]

A fixed family runs through the same first model, recipe, distillation and export, but has the whole
time for its final trainings. For each data set, the family that is best on the other sets is used.
Fronts are interpolated in log MACs, and compared over the range that both cover.
"""

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import numpy as np
from scipy import stats

import evocell
from benchmarks.common import get_test_accuracy, print_header, print_row
from evocell.nas.pretrained import session
from evocell.nas.pretrained.context import PretrainedContext
from evocell.storage.records import FinalTraining

DATASETS = ("pets", "bloodcells", "eurosat", "flowers", "cifar10")
# Each from about 35 M MACs down to 2 M.
FAMILIES = {
    "MobileNetV3-Large": [
        "mobilenetv3_large_100 size=96 depth=12",
        "mobilenetv3_large_100 size=64 depth=11 2=skip 5=skip 9=skip",
        "mobilenetv3_large_100 size=40 depth=7 2=skip 5=skip",
    ],
    "MobileNetV3-Small": [
        "mobilenetv3_small_100 size=192 depth=9",
        "mobilenetv3_small_100 size=112 depth=9 2=skip 5=skip",
        "mobilenetv3_small_100 size=56 depth=7 2=skip 5=skip",
    ],
}
TIME_WEIGHTS = (0.7, 0.15, 0.15)
GRID_SIZE = 50

type Front = list[tuple[float, float]]


@contextmanager
def replace_search(family: list[str]) -> Iterator[None]:
    """Make a search skip its probes and short trainings, and train `family`."""

    def select_family(context: PretrainedContext, *_: object) -> list[FinalTraining]:
        space = context.candidates.pretrained
        return [
            FinalTraining(
                name=f"fixed-{index}",
                trial=None,
                arch=space.to_text(space.from_text(text)),
                is_frozen=False,
                time_weight=weight,
            )
            for index, (text, weight) in enumerate(zip(family, TIME_WEIGHTS, strict=True))
        ]

    with (
        patch.object(session, "run_probe_stage"),
        patch.object(session, "Contest"),
        patch.object(session, "select_final_trainings", select_family),
    ):
        yield


def run_variant(data: Path, variant: str, *, seconds: float, seed: int) -> Front:
    """Return the log MACs and the test accuracy in percent of each model on the front."""
    space = "hybrid" if variant == "hybrid" else "auto"
    with (
        tempfile.TemporaryDirectory() as directory,
        replace_search(FAMILIES[variant]) if variant in FAMILIES else nullcontext(),
    ):
        run = evocell.search(data, time=seconds, seed=seed, space=space, out=directory, quiet=True)
        front = [(np.log(model.macs), 100 * get_test_accuracy(model)) for model in run.front]
    points = ", ".join(f"{np.exp(cost) / 1e6:.3g}M {accuracy:.1f}" for cost, accuracy in front)
    print(f"{data.name}, seed {seed}, {variant}: {points}", flush=True)
    return front


def interpolate_front(front: Front, log_macs: np.ndarray) -> np.ndarray:
    """Return the accuracy at `log_macs`. Beyond its largest model, a front keeps that model's."""
    return np.interp(log_macs, *zip(*front, strict=True))


def compute_mean_gain(front: Front, other: Front) -> float:
    grid = np.linspace(max(front[0][0], other[0][0]), max(front[-1][0], other[-1][0]), GRID_SIZE)
    return float(np.mean(interpolate_front(front, grid) - interpolate_front(other, grid)))


def compute_worst_gain(front: Front, other: Front) -> float:
    """Return the least gain of a model of `front` that is no smaller than all of `other`."""
    gains = (
        accuracy - float(interpolate_front(other, np.array(log_macs)))
        for log_macs, accuracy in front
        if log_macs >= other[0][0]
    )
    return min(gains, default=np.nan)


def format_interval(values: list[float]) -> str:
    """Format the mean, with its 95% confidence interval if there are several values."""
    if len(values) == 1:
        return f"{values[0]:+.1f}"
    margin = stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
    return f"{fmean(values):+.1f} ± {margin:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", nargs="+", default=DATASETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=300)
    arguments = parser.parse_args()

    seeds = range(arguments.seeds)
    fronts = {
        (name, variant, seed): run_variant(
            arguments.data / name, variant, seconds=arguments.seconds, seed=seed
        )
        for name in arguments.sets
        for seed in seeds
        for variant in ("auto", *FAMILIES, "hybrid")
    }

    def list_gains(name: str, variant: str) -> list[float]:
        return [
            compute_mean_gain(fronts[name, "auto", seed], fronts[name, variant, seed])
            for seed in seeds
        ]

    print()
    print_header(
        "Data", "Best family on the other sets", "Gain over it", "Gain over `hybrid`", "Worst model"
    )
    all_gains = []
    for name in arguments.sets:
        other_names = [other for other in arguments.sets if other != name] or [name]
        family = min(
            FAMILIES, key=lambda family: sum(sum(list_gains(key, family)) for key in other_names)
        )
        all_gains += (gains := list_gains(name, family))
        worst_gains = [
            compute_worst_gain(fronts[name, "auto", seed], fronts[name, "hybrid", seed])
            for seed in seeds
        ]
        cells = map(format_interval, (gains, list_gains(name, "hybrid"), [min(worst_gains)]))
        print_row(name, family, *cells)
    print_row("All", "", format_interval(all_gains), "", "")


if __name__ == "__main__":
    main()
