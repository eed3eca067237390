"""The NAS-Bench-201 space, checked against the benchmark's published data."""

import numpy as np
import pyarrow.parquet as pq
import pytest

from evocell.core.errors import UsageError
from evocell.spaces.nasbench201 import NasBench201


@pytest.mark.parametrize(("class_count", "resolution"), [(10, 32), (100, 32), (120, 16)])
def test_cost_matches_published(class_count, resolution):
    cost = NasBench201(class_count, resolution).compute_cost((3, 2, 3, 1, 4, 0))
    head_size = 65 * class_count
    macs_at_32_pixels = 7_782_400 + 2 * 35_389_440 + 3_932_160
    assert cost.params == 72_656 + 2 * 243_040 + 28_000 + head_size
    assert cost.macs == macs_at_32_pixels * resolution**2 // 32**2 + head_size


@pytest.mark.parametrize("class_count", [10, 100])
def test_costs_match_table(shared_data, class_count):
    table = pq.read_table(shared_data / "nas" / "nasbench201.parquet").to_pydict()
    space = NasBench201(class_count)
    costs = [space.compute_cost(space.from_text(text)) for text in table["arch_str"]]
    expected_params = [round(value * 1e6) for value in table[f"cifar{class_count}_params_m"]]
    expected_million_macs = table[f"cifar{class_count}_flops_m"]
    assert [cost.params for cost in costs] == expected_params
    assert [cost.macs / 1e6 for cost in costs] == pytest.approx(expected_million_macs, abs=1e-5)


def test_graph_has_four_input_output_paths():
    (graph,) = NasBench201().get_graphs((0, 1, 2, 3, 4, 0))
    adjacency = graph.adjacency.astype(int)
    path_counts = [np.linalg.matrix_power(adjacency, length)[0, -1] for length in range(1, 6)]
    assert path_counts == [0, 1, 2, 1, 0]
    assert np.flatnonzero(adjacency[0]).tolist() == [1, 2, 4]


def test_from_text_rejects_text_of_another_space():
    with pytest.raises(UsageError, match="is not a NAS-Bench-201 cell"):
        NasBench201().from_text("nsga-vit:3@256")
