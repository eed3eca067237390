"""Operation counts of DARTS networks in closed form. MACs and parameter counts are exact."""

from collections.abc import Iterator

from evocell.core.types import Task
from evocell.spaces.base import OperationCounts, sum_operation_counts
from evocell.spaces.darts.arch import CellSpec, DartsArch
from evocell.spaces.darts.cell import list_branches

# The number of depthwise-pointwise pairs in each convolutional operation.
_SEPARABLE_COUNTS = {"sep_conv_3x3": 2, "sep_conv_5x5": 2, "dil_conv_3x3": 1, "dil_conv_5x5": 1}


def count_network_operations(arch: DartsArch, task: Task) -> OperationCounts:
    """Return the operation counts of `arch` on one image of `task`, without the auxiliary head.

    As in the published counts, parameters include the projection of an input that no block reads.
    """
    layers = []
    in_channels = task.channels
    for shape in arch.list_stem_shapes(task):
        weight_count = 9 * in_channels * shape.channels
        layers.append(
            OperationCounts(
                layer_count=1,
                dense_macs=shape.area * weight_count,
                activation_count=2 * shape.area * shape.channels,
                parameter_count=weight_count + 2 * shape.channels,
            )
        )
        in_channels = shape.channels
    for spec in arch.iterate_cells(task):
        layers += _count_cell(spec)
        in_channels = spec.output_shape.channels
    head = OperationCounts(
        layer_count=1,
        matmul_macs=in_channels * task.class_count,
        parameter_count=(in_channels + 1) * task.class_count,
    )
    return sum_operation_counts([*layers, head])


def _count_cell(spec: CellSpec) -> Iterator[OperationCounts]:
    """Yield the counts of the input projections and branches of the cell `spec`."""
    channels = spec.block_shape.channels
    area = spec.block_shape.area
    branches = list_branches(spec.cell)
    sources = {source for _, source in branches}
    for state, input_shape in enumerate(spec.input_shapes):
        projected_area = spec.input_shapes[1].area if state in sources else 0
        yield _count_pointwise(input_shape.channels, channels, projected_area)
    for operation, source in branches:
        yield OperationCounts(activation_count=2 * area * channels)
        if operation == "skip_connect" and spec.get_stride(source) > 1:
            yield _count_pointwise(channels, channels, area)
        for _ in range(_SEPARABLE_COUNTS.get(operation, 0)):
            kernel_size = int(operation[-1])
            weight_count = kernel_size**2 * channels
            yield OperationCounts(
                layer_count=1, depthwise_macs=area * weight_count, parameter_count=weight_count
            )
            yield _count_pointwise(channels, channels, area)


def _count_pointwise(in_channels: int, out_channels: int, area: int) -> OperationCounts:
    """Count a ReLU, a 1x1 convolution and a batch norm on `area` pixels."""
    weight_count = in_channels * out_channels
    return OperationCounts(
        layer_count=1,
        matmul_macs=area * weight_count,
        activation_count=area * (in_channels + 2 * out_channels),
        parameter_count=weight_count + 2 * out_channels,
    )
