"""The modules for the thirteen operations of the thesis space."""

from string import digits

from torch import nn

from evocell.networks.layers import (
    Kernels,
    Pointwise,
    SelfAttention,
    TokenBatchNorm,
    TokenConvolution,
)
from evocell.spaces.thesis.cell import FFN_RATIO, OPERATIONS


def build_operation(name: str, width: int, kernels: Kernels) -> nn.Module:
    """Build the operation `name`, such as "sep5", for tokens of `width` channels."""
    operation_type = name.rstrip(digits)
    numeric_suffix = int(name.removeprefix(operation_type) or 0)
    match operation_type, numeric_suffix:
        case "skip", _:
            return nn.Identity()
        case "gelu", _:
            return nn.GELU()
        case "conv", 1:
            return Pointwise(width, width, kernels, bias=True)
        case "conv", kernel_size:
            return TokenConvolution(width, kernel_size)
        case "sep", kernel_size:
            return nn.Sequential(
                _build_separable_convolution(width, kernel_size, kernels),
                _build_separable_convolution(width, kernel_size, kernels),
            )
        case "attn", head_count:
            return SelfAttention(width, head_count, kernels)
        case "ffn", _:
            return nn.Sequential(
                Pointwise(width, FFN_RATIO * width, kernels, bias=False),
                nn.GELU(),
                Pointwise(FFN_RATIO * width, width, kernels, bias=False),
            )
    raise ValueError(f"name={name!r} is not an operation; use one of {', '.join(OPERATIONS)}.")


def _build_separable_convolution(width: int, kernel_size: int, kernels: Kernels) -> nn.Module:
    return nn.Sequential(
        nn.ReLU(),
        TokenConvolution(width, kernel_size, depthwise=True),
        Pointwise(width, width, kernels, bias=False),
        TokenBatchNorm(width),
    )
