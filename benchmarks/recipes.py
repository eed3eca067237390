"""The time that the `fast` recipe needs to match the `thesis` recipe's accuracy at 10 minutes.

    python -m benchmarks.recipes CIFAR10

Each row is a whole `evocell.train` call, from reading the images to testing the export, with the
schedule scaled to its time. The budget of `fast` increases until it matches on validation.
"""

import argparse
import tempfile
import time
from typing import Literal

import evocell
from benchmarks.common import print_header, print_row

# The budgets of `fast`, as fractions of the budget of `thesis`.
BUDGET_FRACTIONS = (0.075, 0.1, 0.15, 0.2, 0.25, 0.5, 1)


def measure_recipe(
    arch: str, data: str, *, recipe: Literal["fast", "thesis"], budget_seconds: float
) -> tuple[float, float]:
    """Train `arch` and print its row; return its validation accuracy and the elapsed seconds."""
    start_time = time.perf_counter()
    with tempfile.TemporaryDirectory() as model_directory:
        model = evocell.train(
            arch, data, out=model_directory, time=budget_seconds, recipe=recipe, quiet=True
        )
    seconds = time.perf_counter() - start_time
    print_row(
        f"`{recipe}`",
        f"{seconds:.0f} s",
        f"{model.metadata.images_seen:,}",
        f"{model.valid_accuracy:.1%}",
        f"{model.test_accuracy:.1%}",
    )
    return model.valid_accuracy, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--arch", default="nsga-vit:2@64")
    parser.add_argument("--seconds", type=float, default=600)
    arguments = parser.parse_args()

    print_header("Recipe", "Time", "Images seen", "Validation", "Test")
    target_accuracy, thesis_seconds = measure_recipe(
        arguments.arch, arguments.data, recipe="thesis", budget_seconds=arguments.seconds
    )
    for fraction in BUDGET_FRACTIONS:
        budget_seconds = fraction * arguments.seconds
        accuracy, fast_seconds = measure_recipe(
            arguments.arch, arguments.data, recipe="fast", budget_seconds=budget_seconds
        )
        if accuracy >= target_accuracy:
            print(f"`fast` needs {fast_seconds / thesis_seconds:.0%} of the time.")
            return
    print(f"`fast` does not reach a validation accuracy of {target_accuracy:.1%}.")


if __name__ == "__main__":
    main()
