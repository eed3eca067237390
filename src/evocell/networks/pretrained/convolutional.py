"""The trunk of a MobileNet or an EfficientNet."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evocell.networks.layers import SafeConvolution
from evocell.networks.pretrained.base import StateDict, Trunk
from evocell.networks.pretrained.fitting import fit_linear_map, select_channels
from evocell.networks.pretrained.input_bands import adapt_input_kernel
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.spaces.pretrained.cost import adapt_stem
from evocell.spaces.pretrained.layout import (
    KEEP,
    SKIP,
    Convolution,
    ConvolutionBlock,
    ConvolutionLayout,
    SqueezeExcitation,
)

# Each takes a tensor, and whether it may overwrite it.
_ACTIVATIONS: dict[str, Callable[[Tensor, bool], Tensor]] = {
    "Identity": lambda values, inplace: values,
    "Sigmoid": lambda values, inplace: values.sigmoid(),
    "Hardsigmoid": F.hardsigmoid,
    "Hardswish": F.hardswish,
    "ReLU": F.relu,
    "ReLU6": F.relu6,
    "SiLU": F.silu,
}


class ConvolutionUnit(nn.Module):
    """The module of a `Convolution`.

    Its batch norm always uses the running statistics, so it is applied to the kernel instead of the
    activations. That saves two passes over them in each direction.
    """

    def __init__(self, unit: Convolution) -> None:
        super().__init__()
        self.unit = unit
        self.convolution = SafeConvolution(
            unit.in_channels,
            unit.out_channels,
            unit.kernel_size,
            stride=unit.stride,
            padding=unit.kernel_size // 2,
            groups=unit.in_channels if unit.is_depthwise else 1,
            bias=unit.has_bias,
        )
        self.norm = (
            nn.BatchNorm2d(unit.out_channels, unit.norm_epsilon) if unit.norm_source else None
        )

    def forward(self, input: Tensor) -> Tensor:
        weight, bias = self.compute_folded_parameters()
        unit = self.unit
        if self.training and bias is not None and bias.requires_grad and not weight.requires_grad:
            # For the gradient of a convolution's bias, oneDNN also computes that of its kernel,
            # which for a 5x5 depthwise kernel takes 10 to 80 times as long as the forward pass.
            output = self.convolution.convolve(input, weight, None).add_(bias.view(-1, 1, 1))
        elif self.training and weight.requires_grad and unit.kernel_size == unit.stride == 1:
            # A matrix product computes the kernel's gradient up to 3 times as fast.
            output = F.linear(input.movedim(1, 3), weight.flatten(1), bias).movedim(3, 1)
        else:
            output = self.convolution.convolve(input, weight, bias)
        return _ACTIVATIONS[unit.activation or "Identity"](output, not output.requires_grad)

    def compute_folded_parameters(self) -> tuple[Tensor, Tensor | None]:
        """Return the kernel and bias that include the batch norm's running statistics."""
        weight, bias = self.convolution.weight, self.convolution.bias
        if self.norm is None:
            return weight, bias
        scale = self.norm.weight * (self.norm.get_buffer("running_var") + self.norm.eps).rsqrt()
        mean = self.norm.get_buffer("running_mean")
        offset = mean if bias is None else mean - bias
        return weight * scale.view(-1, 1, 1, 1), self.norm.bias - scale * offset

    def fold_batch_norm(self) -> None:
        weight, bias = self.compute_folded_parameters()
        self.convolution.weight = nn.Parameter(weight)
        self.convolution.bias = None if bias is None else nn.Parameter(bias)
        self.norm = None

    def read_weights(self, weights: StateDict) -> dict[str, Tensor]:
        """Return this module's entries of the backbone's `weights`, under its own keys."""
        sources = {"convolution": self.unit.source, "norm": self.unit.norm_source}
        return _rename_weights(self, weights, sources)


class SqueezeExcitationUnit(nn.Module):
    """The module of a `SqueezeExcitation`. Linear layers are faster here than 1x1 convolutions."""

    def __init__(self, unit: SqueezeExcitation) -> None:
        super().__init__()
        self.unit = unit
        self.reduce = nn.Linear(unit.channels, unit.reduced_channels)
        self.expand = nn.Linear(unit.reduced_channels, unit.channels)

    def forward(self, input: Tensor) -> Tensor:
        hidden = _ACTIVATIONS[self.unit.activation](self.reduce(_average_pixels(input)), False)
        gate = _ACTIVATIONS[self.unit.gate](self.expand(hidden), False)
        return input * gate.view(-1, self.unit.channels, 1, 1)

    def read_weights(self, weights: StateDict) -> dict[str, Tensor]:
        """Return this module's entries of the backbone's `weights`, under its own keys."""
        sources = {name: f"{self.unit.source}.conv_{name}" for name in ("reduce", "expand")}
        return {
            key: tensor.flatten(1) if tensor.ndim > 1 else tensor
            for key, tensor in _rename_weights(self, weights, sources).items()
        }


type _Unit = ConvolutionUnit | SqueezeExcitationUnit


class Block(nn.Module):
    """The module of a `ConvolutionBlock`."""

    def __init__(self, block: ConvolutionBlock) -> None:
        super().__init__()
        self.block = block
        self.unit_modules: list[_Unit] = [
            ConvolutionUnit(unit) if isinstance(unit, Convolution) else SqueezeExcitationUnit(unit)
            for unit in block.units
        ]
        self.units = nn.ModuleList(self.unit_modules)

    def forward(self, input: Tensor) -> Tensor:
        return self.list_activations(input)[-1]

    def list_activations(self, input: Tensor) -> list[Tensor]:
        """Return the output of each unit, and then that of the block."""
        state = F.adaptive_avg_pool2d(input, 1) if self.block.is_pooled else input
        activations = [state := unit(state) for unit in self.units]
        return [*activations, input + state if self.block.is_residual else state]

    def inherit_weights(self, weights: StateDict) -> None:
        for unit in self.unit_modules:
            unit.load_state_dict(unit.read_weights(weights))

    def inherit_narrowed(self, original: "Block", input: Tensor) -> None:
        """Copy the most useful inner channels of `original`, and refit the projection to it."""
        start = self.block.expansion_index or 0
        projection, original_projection = self.unit_modules[-1], original.unit_modules[-1]
        assert isinstance(projection, ConvolutionUnit)
        assert isinstance(original_projection, ConvolutionUnit)
        activations = original.list_activations(input)
        inner = activations[-3].permute(0, 2, 3, 1)
        folded_kernel, _ = original_projection.compute_folded_parameters()
        kept = select_channels(inner, folded_kernel.flatten(1), projection.unit.in_channels)

        for index, (unit, source) in enumerate(zip(self.units, original.units, strict=True)):
            state = source.state_dict()
            if isinstance(unit, SqueezeExcitationUnit):
                state = _narrow_gate(state, kept, activations[index - 1])
            elif unit is projection:
                state["convolution.weight"] = state["convolution.weight"][:, kept]
            elif index >= start:
                state = {key: value[kept] if value.ndim else value for key, value in state.items()}
            unit.load_state_dict(state)

        kernel = projection.convolution.weight
        weight, bias = fit_linear_map(
            self.list_activations(input)[-3].permute(0, 2, 3, 1),
            original_projection.convolution(activations[-3]).permute(0, 2, 3, 1),
            prior_weight=kernel.flatten(1),
        )
        kernel.copy_(weight.view_as(kernel))
        assert projection.norm is not None
        projection.norm.get_buffer("running_mean").sub_(bias)


class ConvolutionTrunk(Trunk):
    """The trunk of `arch`, whose layout is `layout`, for images of `channels` bands."""

    def __init__(self, arch: PretrainedArch, layout: ConvolutionLayout, channels: int) -> None:
        super().__init__(arch.depth)
        self._edits = arch.edits
        self._layout = layout
        self.stem = Block(adapt_stem(layout, channels))
        self.layers = nn.ModuleList(
            nn.Identity() if edit == SKIP else Block(block.narrow(edit))
            for block, edit in zip(layout.blocks, arch.edits, strict=False)
        )
        neck = layout.get_neck(arch.depth)
        self.neck = Block(neck) if neck else nn.Identity()

    def embed_images(self, images: Tensor) -> Tensor:
        state: Tensor = self.stem(images)
        return state

    def run_layer(self, index: int, state: Tensor) -> Tensor:
        output: Tensor = self.layers[index](state)
        return output

    def probe_layer(self, index: int, state: Tensor) -> tuple[Tensor, Tensor | None]:
        block = self.layers[index]
        if not isinstance(block, Block) or self._edits[index] != KEEP:
            return block(state), None
        activations = block.list_activations(state)
        expansion_index = block.block.expansion_index
        neck_output = state if expansion_index is None else activations[expansion_index]
        return activations[-1], _average_pixels(neck_output)

    def pool_features(self, state: Tensor) -> Tensor:
        return _average_pixels(self.neck(state))

    def inherit_weights(self, weights: StateDict, images: Tensor) -> None:
        (stem,) = self._layout.stem.units
        key = f"{stem.source}.weight"
        self.stem.inherit_weights({**weights, key: adapt_input_kernel(weights[key], images)})
        narrowed = [index for index, edit in enumerate(self._edits) if edit not in (KEEP, SKIP)]
        state = self.stem(images) if narrowed else images
        for index, block in enumerate(self.layers):
            if isinstance(block, Block) and index in narrowed:
                original = Block(self._layout.blocks[index]).to(images.device).eval()
                original.inherit_weights(weights)
                block.inherit_narrowed(original, state)
            elif isinstance(block, Block):
                block.inherit_weights(weights)
            if index < max(narrowed, default=0):
                state = block(state)
        if isinstance(self.neck, Block):
            self.neck.inherit_weights(weights)

    def freeze_prefix(self, fraction: float) -> None:
        frozen_count = round(fraction * self.depth)
        for module in (self.stem, *self.layers[:frozen_count]) if fraction else ():
            module.requires_grad_(False)
        # The gradients of depthwise kernels take up to half of a step, and add no accuracy.
        for unit in self.modules():
            if isinstance(unit, ConvolutionUnit) and unit.unit.is_depthwise and unit.norm:
                unit.convolution.requires_grad_(False)
                unit.norm.weight.requires_grad_(False)
        # The wide layer after the pooling takes longer to update than the rest takes to run.
        if self._layout.blocks[self.depth - 1].is_pooled:
            self.layers[-1].requires_grad_(False)


def _average_pixels(feature_map: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(feature_map, 1).flatten(1)


def _narrow_gate(state: StateDict, kept: Tensor, input: Tensor) -> dict[str, Tensor]:
    """Slice a gate to the `kept` channels; the mean of the others in `input` becomes a bias."""
    dropped_means = input.mean(dim=(0, 2, 3)).index_fill(0, kept, 0)
    return {
        "reduce.weight": state["reduce.weight"][:, kept],
        "reduce.bias": state["reduce.bias"] + state["reduce.weight"] @ dropped_means,
        "expand.weight": state["expand.weight"][kept],
        "expand.bias": state["expand.bias"][kept],
    }


def _rename_weights(
    module: nn.Module, weights: StateDict, sources: dict[str, str | None] | dict[str, str]
) -> dict[str, Tensor]:
    """Return the state dict of `module`, whose children are `sources` in `weights`."""
    state = {}
    for key in module.state_dict():
        child, _, name = key.partition(".")
        is_counter = name == "num_batches_tracked"
        state[key] = torch.tensor(0) if is_counter else weights[f"{sources[child]}.{name}"]
    return state
