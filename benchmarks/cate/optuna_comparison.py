# /// script
# dependencies = ["optuna==5.1.0"]
# ///
"""`gp` in 25 queries, compared with evolution, local search and Optuna's samplers in 100.

A sampler's repeated architectures do not count as queries.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
import optuna

import evocell
from benchmarks.cate.common import (
    TABLE_FILES,
    create_parser,
    format_mean,
    print_titled_header,
    search_table,
)
from benchmarks.common import print_row
from evocell.core.types import Fidelity
from evocell.research.evaluator import BenchmarkEvaluator

GP_QUERY_COUNT = 25
QUERY_COUNT = 100
MAX_PROPOSAL_COUNT = 10 * QUERY_COUNT
SAMPLERS: dict[str, Callable[..., optuna.samplers.BaseSampler]] = {
    "GPSampler": optuna.samplers.GPSampler,
    "TPESampler": optuna.samplers.TPESampler,
    "NSGAIISampler": partial(optuna.samplers.NSGAIISampler, population_size=20),
    "RandomSampler": optuna.samplers.RandomSampler,
}


def run_sampler(
    table: evocell.Benchmark[Any], sampler_name: str, *, seed: int, noisy: bool
) -> np.ndarray:
    """Search `table` with an Optuna sampler, and return the regret after each query."""
    study = optuna.create_study(direction="maximize", sampler=SAMPLERS[sampler_name](seed=seed))
    evaluator = BenchmarkEvaluator(table, np.random.default_rng([seed, 1]) if noisy else None)
    best_accuracy = table.get_valid_accuracies(table.list_reference_archs()).max()
    regret_by_arch: dict[Hashable, float] = {}
    for _ in range(MAX_PROPOSAL_COUNT):
        trial = study.ask()
        genome = tuple(
            trial.suggest_categorical(str(index), range(value_count))
            for index, value_count in enumerate(table.space.genes)
        )
        arch = table.space.from_genome(genome)
        study.tell(trial, evaluator.create_job(arch, Fidelity()).function().score)
        regret_by_arch[arch] = best_accuracy - table.get_valid_accuracies([arch])[0]
        # Once the optimum has been queried, the regret stays 0.
        if len(regret_by_arch) == QUERY_COUNT or regret_by_arch[arch] == 0:
            break
    regrets = np.minimum.accumulate(list(regret_by_arch.values()))
    return np.pad(regrets, (0, QUERY_COUNT - len(regrets)), "edge")


def measure_regret(
    table: evocell.Benchmark[Any], strategy: str, *, seed_count: int, noisy: bool
) -> np.ndarray:
    """Return the regret of a built-in strategy or a sampler, shape (seed_count, query_count)."""
    if strategy in SAMPLERS:
        return np.array(
            [run_sampler(table, strategy, seed=seed, noisy=noisy) for seed in range(seed_count)]
        )
    query_count = GP_QUERY_COUNT if strategy == "gp" else QUERY_COUNT
    return search_table(
        table, strategy=strategy, trials=query_count, seeds=seed_count, noisy=noisy
    ).regret


def main() -> None:
    arguments = create_parser(__doc__, default_seed_count=50).parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    table_file = arguments.directory / TABLE_FILES["nasbench201"]
    tables = [evocell.open_table(table_file, dataset) for dataset in ("cifar10", "cifar100")]
    for noisy in (False, True):
        title = "Accuracy of one training run" if noisy else "Mean accuracy"
        print_titled_header(title, "Strategy", "CIFAR-10, 25", "100", "CIFAR-100, 25", "100")
        for strategy in ("gp", "evolution", "local", *SAMPLERS):
            cells = []
            for table in tables:
                regret = measure_regret(table, strategy, seed_count=arguments.seeds, noisy=noisy)
                cells += [
                    format_mean(regret[:, count - 1], digits=3) if count <= regret.shape[1] else ""
                    for count in (GP_QUERY_COUNT, QUERY_COUNT)
                ]
            print_row(f"Optuna's `{strategy}`" if strategy in SAMPLERS else f"`{strategy}`", *cells)


if __name__ == "__main__":
    main()
