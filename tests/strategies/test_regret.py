"""Strategies on a synthetic tabular benchmark."""

import numpy as np
import pytest

import evocell
from evocell.research.tables.table import TableRow, TabularBenchmark
from evocell.spaces.nasbench201 import NasBench201


@pytest.fixture(scope="module")
def table():
    """Accuracy is a sum over edges, in which the last three edges count twice."""
    space = NasBench201()
    archs = space.list_architectures()[::3]
    operation_values = np.array([0, 1.1, 2.3, 4.7, 0.4])
    accuracies = 0.5 + operation_values[np.array(archs)] @ [1, 1, 1, 2, 2, 2] / 100
    rows = (
        TableRow(arch, [accuracy], []) for arch, accuracy in zip(archs, accuracies, strict=True)
    )
    return TabularBenchmark("additive", space, rows)


def measure_final_regret(table, **settings):
    result = evocell.bench(table, cost="none", trials=60, quiet=True, **settings)
    return result.regret[:, -1].mean()


@pytest.fixture(scope="module")
def random_search_regret(table):
    return measure_final_regret(table, strategy="random", seeds=20)


@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": "evolution", "population": 10},
        {"strategy": "local"},
        {"strategy": "nsga2", "population": 10},
        {"strategy": "gp"},
        {"strategy": "predictor", "encoding": "adjacency"},
        {"strategy": "dngo", "encoding": "adjacency"},
        {"strategy": "dngo-ls", "encoding": "cate"},
    ],
    ids=lambda settings: settings["strategy"],
)
def test_strategy_has_lower_regret_than_random_search(table, random_search_regret, settings):
    assert measure_final_regret(table, seeds=3, **settings) < 0.6 * random_search_regret


def test_cate_preset_queries_nearest_neighbors_of_five_best(table):
    """As published: 16 random queries, then 5 by DNGO, then 5 by local search."""
    result = evocell.bench(table, preset="cate", trials=26, seeds=1, quiet=True)
    queries = [table.space.from_text(text) for text in result.runs[0]]
    archs = table.space.list_architectures()
    vectors = evocell.open_space_encoder("cate", table.space).encode(archs)
    best_indices = np.argsort(-table.get_valid_accuracies(queries[:16]), kind="stable")[:5]

    for query_index, parent_index in enumerate(best_indices, start=21):
        parent_vector = vectors[archs.index(queries[parent_index])]
        distances = np.linalg.norm(vectors - parent_vector, axis=1)
        distances[[archs.index(arch) for arch in queries[:query_index]]] = np.inf
        query_distance = distances[archs.index(queries[query_index])]
        assert query_distance == pytest.approx(distances.min(), abs=0.01)
