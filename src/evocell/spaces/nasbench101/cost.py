"""Exact MACs and parameter counts of the benchmark's CIFAR-10 network."""

from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from evocell.core.types import Cost
from evocell.spaces.nasbench101.cell import Cell, Edges


class _CellGroup(NamedTuple):
    """Consecutive cells of the network that have the same shapes."""

    resolution: int
    in_channels: int
    out_channels: int
    cell_count: int


_CELL_GROUPS = (
    _CellGroup(resolution=32, in_channels=128, out_channels=128, cell_count=3),
    _CellGroup(resolution=16, in_channels=128, out_channels=256, cell_count=1),
    _CellGroup(resolution=16, in_channels=256, out_channels=256, cell_count=2),
    _CellGroup(resolution=8, in_channels=256, out_channels=512, cell_count=1),
    _CellGroup(resolution=8, in_channels=512, out_channels=512, cell_count=2),
)
# In the order of `OPERATIONS`; max pooling has no weights.
_KERNEL_AREAS = (9, 1, 0)
_STEM_WEIGHT_COUNT = 9 * 3 * 128
_STEM_COST = Cost(macs=32 * 32 * _STEM_WEIGHT_COUNT, params=_STEM_WEIGHT_COUNT + 2 * 128)
_HEAD_COST = Cost(macs=512 * 10, params=(512 + 1) * 10)


def compute_network_cost(cell: Cell) -> Cost:
    """Return the cost of the network that stacks `cell`."""
    fixed_cost, vertex_costs = _compute_topology_costs(cell.edges, cell.vertex_count)
    macs = fixed_cost.macs
    params = fixed_cost.params
    for cost_by_label, label in zip(vertex_costs, cell.labels, strict=True):
        macs += cost_by_label[label].macs
        params += cost_by_label[label].params
    return Cost(macs, params)


@cache
def _compute_topology_costs(edges: Edges, vertex_count: int) -> tuple[Cost, list[list[Cost]]]:
    """Return the costs that all cells with these `edges` share, summed over the network.

    Returns:
        The cost of the stem, head and input projections, and the cost of each interior vertex
        for each label.
    """
    groups = [
        (group, _compute_vertex_channels(edges, vertex_count, group.out_channels))
        for group in _CELL_GROUPS
    ]
    projection_costs = (
        _compute_convolution_cost(group, group.in_channels * channels[target], channels[target])
        for group, channels in groups
        for source, target in edges
        if source == 0
    )

    def compute_vertex_cost(vertex: int, kernel_area: int) -> Cost:
        return _sum_costs(
            _compute_convolution_cost(group, kernel_area * channels[vertex] ** 2, channels[vertex])
            for group, channels in groups
        )

    vertex_costs = [
        [compute_vertex_cost(vertex, kernel_area) for kernel_area in _KERNEL_AREAS]
        for vertex in range(1, vertex_count - 1)
    ]
    return _sum_costs([_STEM_COST, _HEAD_COST, *projection_costs]), vertex_costs


def _compute_convolution_cost(group: _CellGroup, weight_count: int, out_channels: int) -> Cost:
    """Return the cost of one convolution and batch norm in every cell of `group`."""
    norm_params = 2 * out_channels if weight_count else 0
    return Cost(
        macs=group.cell_count * group.resolution**2 * weight_count,
        params=group.cell_count * (weight_count + norm_params),
    )


def _compute_vertex_channels(edges: Edges, vertex_count: int, out_channels: int) -> dict[int, int]:
    """Return the channel count of every vertex but the input.

    The interior vertices that connect to the output divide `out_channels` evenly. Any other has
    as many channels as its widest successor.
    """
    output = vertex_count - 1
    concatenated = [source for source, target in edges if target == output and source > 0]
    channels = {output: out_channels}
    for index, vertex in enumerate(concatenated):
        quotient, remainder = divmod(out_channels, len(concatenated))
        channels[vertex] = quotient + 1 if index < remainder else quotient
    for vertex in range(output - 1, 0, -1):
        if vertex not in channels:
            channels[vertex] = max(channels[target] for source, target in edges if source == vertex)
    return channels


def _sum_costs(costs: Iterable[Cost]) -> Cost:
    costs = list(costs)
    return Cost(sum(cost.macs for cost in costs), sum(cost.params for cost in costs))
