"""Reading a backbone's layout from its timm model. No weights are allocated or downloaded."""

import warnings
from collections.abc import Iterator, Sequence
from functools import cache
from math import prod
from typing import Any, NamedTuple

import timm
import torch
from timm.layers import Attention, BatchNormAct2d, ConvNormAct, Mlp, PatchEmbed
from timm.models import EfficientNet, MobileNetV3, VisionTransformer
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from evocell.core.errors import UsageError, make_unknown_name_error
from evocell.spaces.pretrained.layout import (
    Convolution,
    ConvolutionBlock,
    ConvolutionLayout,
    Layout,
    OpaqueLayout,
    SqueezeExcitation,
    TransformerLayout,
    Unit,
)

_ACTIVATIONS = (nn.ReLU, nn.ReLU6, nn.SiLU, nn.Hardswish, nn.Hardsigmoid, nn.Sigmoid)
# timm's blocks that apply their children in order, and add their input if `has_skip` is set.
_SEQUENTIAL_BLOCKS = frozenset(
    {
        "ConvBnAct",
        "DepthwiseSeparableConv",
        "EdgeResidual",
        "InvertedResidual",
        "UniversalInvertedResidual",
    }
)


class OpaqueCost(NamedTuple):
    """The counts of an `OpaqueLayout`'s network, without its head, for one image."""

    macs: int
    parameter_count: int
    activation_count: int
    layer_count: int
    feature_count: int


class _UnsupportedModuleError(Exception):
    """The model has a module that a detailed layout cannot describe."""


@cache
def trace_layout(name: str) -> Layout:
    """Return the most detailed layout that describes the backbone `name`, "ARCHITECTURE.TAG".

    Raises:
        UsageError: timm has no such architecture, or cannot extract features from it.
    """
    architecture = name.partition(".")[0]
    if not timm.is_model(architecture):
        raise make_unknown_name_error("timm model", architecture, timm.list_models())
    with torch.device("meta"):
        model = timm.create_model(architecture, num_classes=0)
    try:
        if type(model) in (EfficientNet, MobileNetV3):
            return _trace_convolutions(name, model)
        if type(model) is VisionTransformer:
            return _trace_transformer(name, model)
    except _UnsupportedModuleError:
        pass
    return _trace_opaque(name, architecture, model)


def create_feature_extractor(
    layout: OpaqueLayout, *, depth: int, channels: int, size: tuple[int, int], **options: Any
) -> Any:
    """Return timm's module that lists the feature maps of the first `depth` stages."""
    if layout.has_fixed_size:
        options["img_size"] = size
    return timm.create_model(
        layout.architecture,
        features_only=True,
        out_indices=tuple(range(depth)),
        in_chans=channels,
        **options,
    )


@cache
def trace_opaque_cost(
    layout: OpaqueLayout, depth: int, channels: int, size: tuple[int, int]
) -> OpaqueCost:
    """Count the operations of `create_feature_extractor` by running it on shapes alone.

    Raises:
        UsageError: The model does not accept images of `size`.
    """
    output_sizes: list[int] = []

    def record_output(module: nn.Module, inputs: object, output: Tensor) -> None:
        output_sizes.append(output.numel())

    try:
        with torch.device("meta"), warnings.catch_warnings(action="ignore"):
            model: Any = create_feature_extractor(layout, depth=depth, channels=channels, size=size)
            for module in model.eval().modules():
                if isinstance(module, nn.Conv2d | nn.Linear):
                    module.register_forward_hook(record_output)
            with FlopCounterMode(display=False) as counter:
                model(torch.empty(1, channels, *size))
    except (RuntimeError, AssertionError, ValueError) as error:
        raise UsageError(
            f"{layout.name} does not accept {size[0]}x{size[1]} pixels ({error}); choose another "
            "size (--size) or backbone (--backbone)."
        ) from error
    return OpaqueCost(
        macs=counter.get_total_flops() // 2,
        parameter_count=sum(parameter.numel() for parameter in model.parameters()),
        activation_count=sum(output_sizes),
        layer_count=len(output_sizes),
        feature_count=model.feature_info.channels()[-1],
    )


def _trace_opaque(name: str, architecture: str, model: Any) -> OpaqueLayout:
    try:
        with torch.device("meta"):
            extractor: Any = timm.create_model(architecture, features_only=True)
    except (RuntimeError, AssertionError, TypeError) as error:
        raise UsageError(
            f"timm cannot extract the features of {name}; choose another backbone (--backbone)."
        ) from error
    stages = extractor.feature_info.info
    return OpaqueLayout(
        name,
        layer_count=len(stages),
        has_fixed_size=bool(model.pretrained_cfg.get("fixed_input_size")),
        size_multiple=max(stage["reduction"] for stage in stages),
    )


def _trace_transformer(name: str, model: Any) -> TransformerLayout:
    first_block = model.blocks[0]
    is_plain = (
        type(model.patch_embed) is PatchEmbed
        and model.patch_embed.proj.bias is not None
        and model.cls_token is not None
        and model.reg_token is None
        and model.pos_embed is not None
        and not model.no_embed_class
        and isinstance(model.norm, nn.LayerNorm)
        and _are_identities(model.patch_embed.norm, model.norm_pre)
        and all(map(_is_plain_transformer_block, model.blocks))
    )
    if not is_plain:
        raise _UnsupportedModuleError
    return TransformerLayout(
        name,
        patch_size=model.patch_embed.patch_size[0],
        width=model.embed_dim,
        head_count=first_block.attn.num_heads,
        hidden_width=first_block.mlp.fc1.out_features,
        layer_count=2 * len(model.blocks),
        norm_epsilon=model.norm.eps,
    )


def _is_plain_transformer_block(block: Any) -> bool:
    return (
        type(block) is Block
        and type(block.attn) is Attention
        and type(block.mlp) is Mlp
        and block.attn.qkv.bias is not None
        and type(block.mlp.act).__name__ == "GELU"
        and _are_identities(block.attn.q_norm, block.attn.norm, block.mlp.norm)
    )


def _are_identities(*modules: nn.Module) -> bool:
    return all(isinstance(module, nn.Identity) for module in modules)


def _trace_convolutions(name: str, model: Any) -> ConvolutionLayout:
    def trace_modules(names: Sequence[str]) -> tuple[Unit, ...]:
        return _trace_units([(name, model.get_submodule(name)) for name in names])

    blocks = []
    for stage_index, stage in enumerate(model.blocks):
        for block_index, block in enumerate(stage):
            if type(block).__name__ not in _SEQUENTIAL_BLOCKS:
                raise _UnsupportedModuleError
            children = _list_children(f"blocks.{stage_index}.{block_index}", block)
            blocks.append(ConvolutionBlock(_trace_units(list(children)), bool(block.has_skip)))
    if type(model) is MobileNetV3:
        last_units = trace_modules(["conv_head", "norm_head", "act2"])
        blocks.append(ConvolutionBlock(last_units, is_pooled=True))
    elif model.conv_head is not None:
        blocks.append(ConvolutionBlock(trace_modules(["conv_head", "bn2"])))
    stem = ConvolutionBlock(trace_modules(["conv_stem", "bn1"]))
    return ConvolutionLayout(name, stem, tuple(blocks))


def _list_children(prefix: str, module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    for name, child in module.named_children():
        if isinstance(child, ConvNormAct):
            yield from _list_children(f"{prefix}.{name}", child)
        else:
            yield f"{prefix}.{name}", child


def _trace_units(modules: Sequence[tuple[str, Any]]) -> tuple[Unit, ...]:
    """Merge each convolution in `modules` with the batch norm and activation that follow it."""
    units: list[Any] = []
    for name, module in modules:
        if isinstance(module, nn.Identity):
            continue
        if type(module) is nn.Conv2d:
            units.append(_trace_convolution(name, module))
        elif type(module) is BatchNormAct2d:
            units[-1] = units[-1]._replace(
                norm_source=name,
                norm_epsilon=module.eps,
                activation=_get_activation_name(module.act),
            )
        elif type(module).__name__ == "SqueezeExcite":
            units.append(
                SqueezeExcitation(
                    name,
                    channels=module.conv_reduce.in_channels,
                    reduced_channels=module.conv_reduce.out_channels,
                    activation=_get_activation_name(module.act1) or "Identity",
                    gate=_get_activation_name(module.gate) or "Identity",
                )
            )
        else:
            activation = _get_activation_name(module)
            units[-1] = units[-1]._replace(activation=activation)
    return tuple(units)


def _trace_convolution(name: str, module: nn.Conv2d) -> Convolution:
    kernel_size = module.kernel_size[0]
    is_depthwise = module.groups == module.in_channels == module.out_channels
    is_plain = (
        (module.groups == 1 or is_depthwise)
        and kernel_size % 2 == 1
        and module.padding == (kernel_size // 2, kernel_size // 2)
        and prod(module.dilation) == 1
    )
    if not is_plain:
        raise _UnsupportedModuleError
    return Convolution(
        name,
        in_channels=module.in_channels,
        out_channels=module.out_channels,
        kernel_size=kernel_size,
        stride=module.stride[0],
        is_depthwise=is_depthwise,
        has_bias=module.bias is not None,
    )


def _get_activation_name(module: nn.Module) -> str | None:
    if isinstance(module, nn.Identity):
        return None
    # timm has its own class of the same name and function for the sigmoid.
    name = type(module).__name__
    if name not in {activation.__name__ for activation in _ACTIVATIONS}:
        raise _UnsupportedModuleError
    return name
