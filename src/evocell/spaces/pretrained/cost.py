"""Exact operation counts of sub-networks."""

from functools import lru_cache
from math import ceil, prod

from evocell.spaces.base import OperationCounts, sum_operation_counts
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.spaces.pretrained.layout import (
    REPLACEMENTS,
    SKIP,
    Convolution,
    ConvolutionBlock,
    ConvolutionLayout,
    OpaqueLayout,
    TransformerLayout,
    is_attention,
)
from evocell.spaces.thesis.cost import compute_operation_cost

type Size = tuple[int, int]

_CACHE_SIZE = 2**14


@lru_cache(_CACHE_SIZE)
def count_network_operations(
    arch: PretrainedArch, channels: int, class_count: int
) -> OperationCounts:
    """Return the counts of `arch` for one image. MACs cover convolutions and matrix products."""
    match arch.layout:
        case ConvolutionLayout():
            layers = _count_convolutions(arch, arch.layout, channels)
        case TransformerLayout():
            layers = _count_transformer(arch, arch.layout, channels)
        case OpaqueLayout():
            layers = [_count_opaque(arch, arch.layout, channels)]
    feature_count = count_features(arch, channels)
    head = OperationCounts(
        layer_count=1,
        dense_macs=feature_count * class_count,
        # The features are normalized by a batch norm.
        parameter_count=(feature_count + 1) * class_count + 2 * feature_count,
    )
    return sum_operation_counts([*layers, head])


def count_features(arch: PretrainedArch, channels: int) -> int:
    """Return the number of inputs of the head."""
    match arch.layout:
        case ConvolutionLayout():
            block = arch.layout.get_neck(arch.depth) or arch.layout.blocks[arch.depth - 1]
            return block.out_channels
        case TransformerLayout():
            # The class token, and the mean of the patch tokens.
            return 2 * arch.layout.width
        case OpaqueLayout():
            from evocell.spaces.pretrained.tracing import trace_opaque_cost  # Imports timm.

            return trace_opaque_cost(arch.layout, arch.depth, channels, arch.size).feature_count


def get_token_grids(arch: PretrainedArch, layout: TransformerLayout) -> tuple[Size, Size]:
    """Return the rows and columns of patch tokens before and after pooling."""
    row_count, column_count = (side // layout.patch_size for side in arch.size)
    return (row_count, column_count), (ceil(row_count / 2), ceil(column_count / 2))


def adapt_stem(layout: ConvolutionLayout, channels: int) -> ConvolutionBlock:
    """Return the stem of `layout` for images of `channels` bands."""
    (convolution,) = layout.stem.units
    assert isinstance(convolution, Convolution)
    return ConvolutionBlock((convolution._replace(in_channels=channels),))


def _count_convolutions(
    arch: PretrainedArch, layout: ConvolutionLayout, channels: int
) -> list[OperationCounts]:
    counts, size = _count_block(adapt_stem(layout, channels), arch.size)
    layers = [counts]
    for index, edit in enumerate(arch.edits):
        if edit != SKIP:
            counts, size = _count_edited_block(layout, index, edit, size)
            layers.append(counts)
    if neck := layout.get_neck(arch.depth):
        layers.append(_count_block(neck, size)[0])
    return layers


@lru_cache(_CACHE_SIZE)
def _count_edited_block(
    layout: ConvolutionLayout, index: int, edit: str, size: Size
) -> tuple[OperationCounts, Size]:
    return _count_block(layout.blocks[index].narrow(edit), size)


def _count_block(block: ConvolutionBlock, size: Size) -> tuple[OperationCounts, Size]:
    """Return the counts of `block` on a feature map of `size`, and the size of its output."""
    if block.is_pooled:
        size = (1, 1)
    layers = []
    for unit in block.units:
        if isinstance(unit, Convolution):
            size = (ceil(size[0] / unit.stride), ceil(size[1] / unit.stride))
            layers.append(_count_convolution(unit, prod(size)))
            continue
        weight_count = 2 * unit.channels * unit.reduced_channels
        layers.append(
            OperationCounts(
                layer_count=4,
                dense_macs=weight_count,
                activation_count=unit.channels * prod(size),
                parameter_count=weight_count + unit.channels + unit.reduced_channels,
            )
        )
    return sum_operation_counts(layers), size


def _count_convolution(unit: Convolution, pixel_count: int) -> OperationCounts:
    fan_in = unit.kernel_size**2 * (1 if unit.is_depthwise else unit.in_channels)
    weight_count = fan_in * unit.out_channels
    macs = weight_count * pixel_count
    is_strided = unit.stride > 1 and not unit.is_depthwise
    vector_count = int(unit.has_bias) + (2 if unit.norm_source else 0)
    return OperationCounts(
        layer_count=1,
        dense_macs=0 if unit.is_depthwise or is_strided else macs,
        strided_macs=macs if is_strided else 0,
        depthwise_macs=macs if unit.is_depthwise else 0,
        activation_count=unit.out_channels * pixel_count,
        parameter_count=weight_count + vector_count * unit.out_channels,
    )


def _count_transformer(
    arch: PretrainedArch, layout: TransformerLayout, channels: int
) -> list[OperationCounts]:
    width = layout.width
    grid, pooled_grid = get_token_grids(arch, layout)
    token_count = prod(grid) + 1
    patch_weight_count = channels * layout.patch_size**2 * width
    # Besides the patch kernel: its bias, the class token, the positions and the final norm.
    layers = [
        OperationCounts(
            layer_count=2,
            strided_macs=prod(grid) * patch_weight_count,
            activation_count=token_count * width,
            parameter_count=patch_weight_count + (token_count + 4) * width,
        )
    ]
    for index, edit in enumerate(arch.edits):
        if index == arch.pool_index:
            token_count = prod(pooled_grid) + 1
        if edit != SKIP:
            layers.append(_count_transformer_layer(layout, index, edit, token_count))
    return layers


@lru_cache(_CACHE_SIZE)
def _count_transformer_layer(
    layout: TransformerLayout, index: int, edit: str, token_count: int
) -> OperationCounts:
    width = layout.width
    norm_parameter_count = 2 * width
    if edit in REPLACEMENTS:
        cost = compute_operation_cost(edit, width, token_count)
        return OperationCounts(
            layer_count=3,
            dense_macs=cost.macs,
            activation_count=2 * token_count * width,
            parameter_count=cost.params + norm_parameter_count + width,
        )
    inner_width = layout.get_inner_width(index, edit)
    expanded_width = 3 * inner_width if is_attention(index) else inner_width
    weight_count = (expanded_width + inner_width) * width
    return OperationCounts(
        layer_count=4,
        dense_macs=token_count * weight_count,
        matmul_macs=2 * token_count**2 * inner_width if is_attention(index) else 0,
        activation_count=token_count * (width + expanded_width // 2),
        parameter_count=weight_count + expanded_width + width + norm_parameter_count,
    )


def _count_opaque(arch: PretrainedArch, layout: OpaqueLayout, channels: int) -> OperationCounts:
    from evocell.spaces.pretrained.tracing import trace_opaque_cost  # Imports timm.

    cost = trace_opaque_cost(layout, arch.depth, channels, arch.size)
    return OperationCounts(
        layer_count=cost.layer_count,
        dense_macs=cost.macs,
        activation_count=cost.activation_count,
        parameter_count=cost.parameter_count,
    )
