"""Operation counts of hybrid networks in closed form. MACs and parameter counts are exact."""

from collections.abc import Iterator
from functools import lru_cache
from math import prod

from evocell.core.types import Task
from evocell.spaces.base import OperationCounts, sum_operation_counts
from evocell.spaces.hybrid.arch import ENTRIES, INVERTED_EXPANSION_RATIO, HybridArch, get_head_count


@lru_cache(maxsize=4096)
def count_network_operations(arch: HybridArch, task: Task) -> OperationCounts:
    """Return the operation counts of `arch` on one image of `task`."""
    return sum_operation_counts(_count_layers(arch, task))


def _count_layers(arch: HybridArch, task: Task) -> Iterator[OperationCounts]:
    """Yield the counts of each layer of `arch`, from input normalization to the head."""
    width = task.channels
    token_count = prod(arch.get_input_size(task))
    yield OperationCounts(layer_count=1, activation_count=2 * width * task.height * task.width)
    for index, (stage, grid_size) in enumerate(arch.iterate_stages(task)):
        kernel_size, stride, pool_size = ENTRIES[stage.entry]
        weight_count = kernel_size * kernel_size * width * stage.width
        if index > 0:
            yield _count_norm_activation(width, token_count)
        if stride == 1:
            yield OperationCounts(
                layer_count=1,
                dense_macs=token_count * weight_count,
                activation_count=token_count * stage.width if pool_size > 1 else 0,
                parameter_count=weight_count,
            )
        else:
            yield OperationCounts(
                layer_count=1,
                strided_macs=prod(grid_size) * weight_count,
                parameter_count=weight_count,
            )
        width = stage.width
        token_count = prod(grid_size)
        feature_map_size = token_count * width
        if "attn" in stage.operations:
            # The position embedding.
            yield OperationCounts(
                layer_count=1, activation_count=feature_map_size, parameter_count=feature_map_size
            )
        for operation in stage.operations * stage.depth:
            # The residual addition.
            yield OperationCounts(layer_count=1, activation_count=feature_map_size)
            yield from _count_branch(operation, width, token_count)
    yield _count_norm_activation(width, token_count)
    yield _count_norm_activation(width, token_count=1)
    yield OperationCounts(
        layer_count=1,
        matmul_macs=width * task.class_count,
        parameter_count=(width + 1) * task.class_count,
    )


def _count_branch(operation: str, width: int, token_count: int) -> Iterator[OperationCounts]:
    """Yield the counts of the layers of `operation` on `token_count` tokens of `width` channels."""
    matrix_size = width * width
    yield _count_norm_activation(width, token_count)
    match operation:
        case "conv3":
            yield _count_dense(9 * matrix_size, token_count)
        case "basic":
            yield _count_dense(9 * matrix_size, token_count)
            yield _count_norm_activation(width, token_count)
            yield _count_dense(9 * matrix_size, token_count)
        case "inverted":
            hidden_width = INVERTED_EXPANSION_RATIO * width
            yield _count_dense(width * hidden_width, token_count)
            yield _count_norm_activation(hidden_width, token_count)
            yield _count_depthwise(hidden_width, token_count, kernel_size=3)
            yield _count_norm_activation(hidden_width, token_count)
            yield _count_dense(width * hidden_width, token_count)
        case "sep3" | "sep5":
            yield _count_depthwise(width, token_count, kernel_size=int(operation[-1]))
            yield _count_norm_activation(width, token_count)
            yield _count_dense(matrix_size, token_count)
        case "light3":
            channels_per_kernel = width // get_head_count(width)
            yield _count_depthwise(
                width, token_count, kernel_size=3, channels_per_kernel=channels_per_kernel
            )
            yield _count_dense(matrix_size, token_count)
        case "attn":
            score_count = token_count * token_count * get_head_count(width)
            yield OperationCounts(
                layer_count=10,
                matmul_macs=token_count * 4 * matrix_size + 2 * token_count * token_count * width,
                activation_count=3 * score_count + 8 * token_count * width,
                parameter_count=4 * (matrix_size + width),
            )
        case _:
            hidden_width = int(operation.removeprefix("ffn")) * width
            weight_count = 2 * width * hidden_width
            yield OperationCounts(
                layer_count=4,
                matmul_macs=token_count * weight_count,
                activation_count=2 * token_count * hidden_width,
                parameter_count=weight_count,
            )


def _count_dense(weight_count: int, token_count: int) -> OperationCounts:
    return OperationCounts(
        layer_count=1, dense_macs=token_count * weight_count, parameter_count=weight_count
    )


def _count_depthwise(
    width: int, token_count: int, *, kernel_size: int, channels_per_kernel: int = 1
) -> OperationCounts:
    macs_per_token = width * kernel_size * kernel_size
    # Only 3x3 kernels have a fast backward pass on CPUs; extra activations model the slower ones.
    activation_count = 8 * token_count * width if kernel_size > 3 else 0
    return OperationCounts(
        layer_count=1,
        depthwise_macs=token_count * macs_per_token,
        activation_count=activation_count,
        parameter_count=macs_per_token // channels_per_kernel,
    )


def _count_norm_activation(width: int, token_count: int) -> OperationCounts:
    return OperationCounts(
        layer_count=2, activation_count=3 * token_count * width, parameter_count=2 * width
    )
