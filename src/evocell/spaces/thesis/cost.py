"""Exact MACs and parameter counts of thesis networks, in closed form."""

from math import ceil, prod
from string import digits

from evocell.core.types import Cost, Task
from evocell.spaces.thesis.arch import NetworkSize, ThesisArch
from evocell.spaces.thesis.cell import FFN_RATIO


def compute_network_cost(arch: ThesisArch, task: Task) -> Cost:
    """Return the cost of `arch` on one image of `task`.

    MACs cover the convolutions and matrix products that are executed. As in the published counts,
    parameters also include layers that never run, such as the projection of an unread input.
    """
    width = arch.size.width
    widths = arch.widths
    token_count = prod(arch.size.get_grid_size(task)) + 1
    stem_cost = _compute_stem_cost(arch.size, task)
    branch_costs = [
        compute_operation_cost(branch.operation, width, token_count)
        for branch in arch.cell.branches
    ]

    macs = stem_cost.macs + widths[-1] * task.class_count
    for index in arch.active_cell_indices:
        macs += sum(token_count * widths[index + state] * width for state in arch.cell.inputs)
        macs += sum(cost.macs for cost in branch_costs)

    class_token_and_position_params = width + token_count * width
    head_params = (widths[-1] + 1) * task.class_count
    params = stem_cost.params + class_token_and_position_params + head_params
    for index in range(arch.size.depth):
        projection_params = (widths[index] + widths[index + 1]) * width
        norm_params = 3 * 2 * width
        params += projection_params + norm_params + sum(cost.params for cost in branch_costs)
    return Cost(macs, params)


def compute_operation_cost(operation: str, width: int, token_count: int) -> Cost:
    """Return the cost of `operation` on `token_count` tokens of `width` channels."""
    matrix_size = width * width
    match operation.rstrip(digits):
        case "conv" if operation == "conv1":
            return Cost(token_count * matrix_size, matrix_size + width)
        case "conv":
            return Cost(token_count * 3 * matrix_size, 3 * matrix_size)
        case "sep":
            kernel_size = int(operation.removeprefix("sep"))
            weight_count = 2 * (kernel_size * width + matrix_size)
            return Cost(token_count * weight_count, weight_count + 2 * 2 * width)
        case "attn":
            projection_macs = token_count * 4 * matrix_size
            attention_macs = 2 * token_count * token_count * width
            return Cost(projection_macs + attention_macs, 4 * (matrix_size + width))
        case "ffn":
            weight_count = 2 * FFN_RATIO * matrix_size
            return Cost(token_count * weight_count, weight_count)
        case _:
            return Cost(0, 0)


def _compute_stem_cost(size: NetworkSize, task: Task) -> Cost:
    patch_count = prod(size.get_grid_size(task))
    if size.stem == "patch":
        weight_count = task.channels * size.get_patch_size(task) ** 2 * size.width
        return Cost(patch_count * weight_count, weight_count + size.width)
    # The final 1x1 convolution, then the 3x3 convolutions with their batch norms.
    macs = patch_count * size.width**2
    params = size.width**2 + size.width
    row_count = task.height
    column_count = task.width
    for in_channels, out_channels, stride in size.list_stem_convolutions(task):
        row_count = ceil(row_count / stride)
        column_count = ceil(column_count / stride)
        weight_count = 9 * in_channels * out_channels
        macs += row_count * column_count * weight_count
        params += weight_count + 2 * out_channels
    return Cost(macs, params)
