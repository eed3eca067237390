import numpy as np
import pytest

from evocell.core.types import Task
from evocell.reporting.cell_diagram import create_cell_diagram
from evocell.spaces.registry import open_space

NON_OPERATIONS = {"input", "input0", "input1", "sum", "output"}


@pytest.fixture(scope="module", params=["hybrid", "thesis", "darts"])
def graphs(request):
    """The cell graphs of 10 random architectures of one space."""
    space = open_space(request.param, Task())
    rng = np.random.default_rng(0)
    layers = [layer for _ in range(10) for layer in space.get_summary(space.sample(rng))]
    cell_graphs = [layer.graph for layer in layers if layer.graph]
    assert cell_graphs
    return cell_graphs


def test_diagram_contains_every_operation(graphs):
    for graph in graphs:
        expected = [name for name in graph.operations if name not in NON_OPERATIONS]
        labels = [node.label for node in create_cell_diagram(graph).nodes if node.is_operation]
        assert sorted(labels) == sorted(expected)


def test_nodes_have_distinct_positions_within_bounds(graphs):
    for diagram in map(create_cell_diagram, graphs):
        assert len({(node.x, node.y) for node in diagram.nodes}) == len(diagram.nodes)
        assert all(0 < node.x < diagram.width for node in diagram.nodes)
        assert all(0 < node.y < diagram.height for node in diagram.nodes)
