"""CATE's search of the DARTS space with 100 and 300 samples, compared with random search.

    python -m benchmarks.papers.cate_darts CIFAR10 --out DIR [--published]

The result for 100 samples uses the first 100 trials of the same search. The best cell on validation
is retrained from scratch. Finished results in DIR are reused, and an interrupted training resumes.
"""

import argparse
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.common import get_test_accuracy, print_header, print_row
from benchmarks.papers.result_cache import load_or_search, load_or_train


class Scale(NamedTuple):
    """The size of the experiment."""

    name: str
    search_settings: dict[str, Any]
    final_network_size: str
    final_settings: dict[str, Any]


SAMPLE_COUNTS = (100, 300)
SETTINGS_BY_METHOD = {
    "cate": {"preset": "cate"},
    "random": {"strategy": "random", "start": "cold"},
}
# Trials use the `fast` recipe: in 20 steps, the DARTS recipe would leave every cell near chance.
SMALL_SCALE = Scale(
    name="small",
    search_settings={
        "network": "2@4",
        "size": 16,
        "trial_epochs": 0.04,
        "recipe": "fast",
        "flip": True,
    },
    final_network_size="5@8",
    final_settings={"size": 16, "epochs": 1},
)
# The final training is as published. Trials have the network size and epochs of DARTS's own search.
PUBLISHED_SCALE = Scale(
    name="published",
    search_settings={"network": "8@16", "trial_epochs": 50, "recipe": "darts"},
    final_network_size="20@36",
    final_settings={},
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--published", action="store_true", help="full scale; weeks on a GPU")
    arguments = parser.parse_args()
    scale = PUBLISHED_SCALE if arguments.published else SMALL_SCALE
    output_directory = arguments.out / scale.name

    print_header(
        "Search", "Samples", "Best trial", "Mean trial", "Parameters", "Test error", "Cell"
    )
    for method, method_settings in SETTINGS_BY_METHOD.items():
        # The search's own final training is minimal, since the best cells are retrained below.
        run = load_or_search(
            arguments.data,
            output_directory / method,
            space="darts",
            trials=max(SAMPLE_COUNTS),
            finalists=1,
            final_epochs=0.01,
            **method_settings,
            **scale.search_settings,
        )
        for sample_count in SAMPLE_COUNTS:
            trials = run.trials[:sample_count]
            results = [(trial.arch, trial.score) for trial in trials if trial.score is not None]
            best_arch, best_score = max(results, key=lambda result: result[1])
            cell = best_arch.rpartition(":")[0]
            model = load_or_train(
                f"{cell}:{scale.final_network_size}",
                arguments.data,
                output_directory,
                recipe="darts",
                **scale.final_settings,
            )
            print_row(
                method,
                sample_count,
                f"{best_score:.1%}",
                f"{fmean(score for _, score in results):.1%}",
                f"{model.params:,}",
                f"{1 - get_test_accuracy(model):.1%}",
                f"`{cell}`",
            )


if __name__ == "__main__":
    main()
