"""Layered (Sugiyama-style) layout of a cell's graph, from top to bottom, in pixels."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np

from evocell.spaces.base import Graph

_COLUMN_WIDTH = 78
_ROW_HEIGHT = 46
# Half the height of a node's box, plus its border.
_VERTICAL_MARGIN = 12
_NODE_LABELS = {"sum": "+", "input0": "cell k-2", "input1": "cell k-1"}


class DiagramNode(NamedTuple):
    """A box centered at `x`, `y`. Inputs, sums and the output are not operations."""

    x: float
    y: float
    label: str
    is_operation: bool


class CellDiagram(NamedTuple):
    """A drawing of a cell. `edge_path` is the `d` attribute of one SVG path with all edges."""

    width: int
    height: int
    nodes: list[DiagramNode]
    edge_path: str


class _Vertex(NamedTuple):
    """A `node` in its own row or, in a later row, a dummy vertex on the edges that leave it."""

    row: int
    node: int


type _Segment = tuple[_Vertex, _Vertex]


def create_cell_diagram(graph: Graph) -> CellDiagram:
    """Lay out the connected nodes of `graph` so that no edge passes through a node."""
    edges = np.argwhere(graph.adjacency).tolist()
    row_by_node = _assign_rows(edges)
    row_count = max(row_by_node.values()) + 1
    segments = _split_edges(edges, row_by_node)
    vertices = sorted({vertex for segment in segments for vertex in segment})
    rows = [[vertex for vertex in vertices if vertex.row == row] for row in range(row_count)]
    width = _COLUMN_WIDTH * max(map(len, rows))
    x_by_vertex = _assign_x_coordinates(rows, segments, width)

    nodes = []
    for node, row in row_by_node.items():
        operation = graph.operations[node]
        nodes.append(
            DiagramNode(
                x=x_by_vertex[_Vertex(row, node)],
                y=_get_y(row),
                label=_NODE_LABELS.get(operation, operation),
                is_operation=not operation.startswith(("input", "output", "sum")),
            )
        )
    return CellDiagram(
        width=width,
        height=int(_get_y(row_count - 1)) + _VERTICAL_MARGIN,
        nodes=nodes,
        edge_path="".join(
            _format_curve(x_by_vertex[source], x_by_vertex[target], source.row)
            for source, target in segments
        ),
    )


def _assign_rows(edges: Sequence[Sequence[int]]) -> dict[int, int]:
    """Put each node one row below its lowest parent. Node indices are in topological order."""
    row_by_node = dict.fromkeys(sorted({node for edge in edges for node in edge}), 0)
    for parent, child in sorted(edges, key=lambda edge: edge[1]):
        row_by_node[child] = max(row_by_node[child], row_by_node[parent] + 1)
    return row_by_node


def _split_edges(edges: Sequence[Sequence[int]], row_by_node: Mapping[int, int]) -> list[_Segment]:
    """Split `edges` into sorted one-row segments, with a dummy vertex in each row they cross."""
    segments: set[_Segment] = set()
    for parent, child in edges:
        path = [_Vertex(row, parent) for row in range(row_by_node[parent], row_by_node[child])]
        path.append(_Vertex(row_by_node[child], child))
        segments.update(pairwise(path))
    return sorted(segments)


def _assign_x_coordinates(
    rows: Sequence[Sequence[_Vertex]], segments: Sequence[_Segment], width: int
) -> dict[_Vertex, float]:
    """Center each row, ordering its vertices by the mean x of their parents to reduce crossings."""
    x_by_vertex: dict[_Vertex, float] = {}

    def get_barycenter(vertex: _Vertex) -> float:
        parent_xs = [x_by_vertex[source] for source, target in segments if target == vertex]
        return fmean(parent_xs) if parent_xs else 0.0

    for row in rows:
        center_column = (len(row) - 1) / 2
        for column, vertex in enumerate(sorted(row, key=get_barycenter)):
            x_by_vertex[vertex] = width / 2 + _COLUMN_WIDTH * (column - center_column)
    return x_by_vertex


def _get_y(row: float) -> float:
    return _VERTICAL_MARGIN + _ROW_HEIGHT * row


def _format_curve(source_x: float, target_x: float, source_row: int) -> str:
    """Return SVG path data for a cubic Bezier curve from `source_row` to the next row."""
    return (
        f"M{source_x:g} {_get_y(source_row):g}"
        f"C{source_x:g} {_get_y(source_row + 0.6):g} "
        f"{target_x:g} {_get_y(source_row + 0.4):g} "
        f"{target_x:g} {_get_y(source_row + 1):g}"
    )
