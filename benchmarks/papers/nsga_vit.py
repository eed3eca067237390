"""The NSGA-ViT thesis's experiments: ViT and the four searched cells; a cold and a warm start.

    python -m benchmarks.papers.nsga_vit CIFAR10 --out DIR [--published]

Finished results in DIR are reused, and an interrupted training resumes.
"""

import argparse
from itertools import groupby, product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.common import get_test_accuracy, print_header, print_row
from benchmarks.papers.result_cache import load_or_search, load_or_train


class Scale(NamedTuple):
    """The size of the experiments."""

    name: str
    network_sizes: tuple[str, ...]
    training_settings: dict[str, Any]
    search_settings: dict[str, Any]


CELLS = ("vit", "nsga-vit", "nsga-vit-a", "nsga-vit-a2", "nsga-vit-b2")
RECIPES = ("thesis", "thesis-regularised")
STEMS = ("patch", "conv")
SMALL_NETWORK_SIZE = "2@32:p8"
# The published learning rate is for 200 epochs; in one, it would leave every network near chance.
SMALL_LEARNING_RATE = 2e-3
SMALL_SCALE = Scale(
    name="small",
    network_sizes=(SMALL_NETWORK_SIZE,),
    training_settings={"epochs": 1, "learning_rate": SMALL_LEARNING_RATE},
    search_settings={
        "population": 8,
        "generations": 4,
        "trials": 32,
        "learning_rate": SMALL_LEARNING_RATE,
        "network": SMALL_NETWORK_SIZE,
        "trial_epochs": 0.25,
        "final_network": SMALL_NETWORK_SIZE,
        "final_epochs": 1,
    },
)
PUBLISHED_SCALE = Scale(
    name="published",
    network_sizes=("3@256", "6@512"),
    training_settings={},
    search_settings={"trials": 2000},
)


def compare_cells(data: str, output_directory: Path, scale: Scale) -> None:
    """Print the test accuracy of each cell, with each stem and recipe."""
    columns = list(product(STEMS, RECIPES))
    print_header("Network", *map(", ".join, columns))
    for size, cell in product(scale.network_sizes, CELLS):
        accuracies = []
        for stem, recipe in columns:
            arch = f"{cell}:{size}:{stem}"
            model = load_or_train(
                arch, data, output_directory, recipe=recipe, **scale.training_settings
            )
            accuracies.append(get_test_accuracy(model))
        print_row(f"`{cell}:{size}`", *(f"{100 * accuracy:.1f}" for accuracy in accuracies))


def compare_starts(data: str, output_directory: Path, scale: Scale) -> None:
    """Print the validation error by generation, for a cold and a warm start."""
    print_header(
        "Start", "Generation", "Best, mean, median, worst error", "Median MACs", "Final test"
    )
    for start in ("cold", "warm"):
        run = load_or_search(
            data, output_directory / start, preset=f"thesis-{start}", **scale.search_settings
        )
        successful_trials = (trial for trial in run.trials if trial.score is not None)
        for generation, group in groupby(successful_trials, lambda trial: trial.generation):
            trials = list(group)
            errors = 100 - 100 * np.array([trial.score for trial in trials])
            statistics = (errors.min(), errors.mean(), np.median(errors), errors.max())
            error_text = ", ".join(f"{statistic:.1f}" for statistic in statistics)
            median_macs = np.median([trial.macs for trial in trials])
            print_row(start, generation, error_text, f"{median_macs / 1e6:.2f} M", "")
        print_row(start, "", f"`{run.best.arch}`", "", f"{100 * get_test_accuracy(run.best):.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--published", action="store_true", help="full scale; weeks on a GPU")
    arguments = parser.parse_args()
    scale = PUBLISHED_SCALE if arguments.published else SMALL_SCALE
    output_directory = arguments.out / scale.name

    compare_cells(arguments.data, output_directory, scale)
    print()
    compare_starts(arguments.data, output_directory, scale)


if __name__ == "__main__":
    main()
