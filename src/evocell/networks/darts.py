"""The CIFAR-10 and ImageNet networks of DARTS (Liu et al., 2019), at any depth and width."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evocell.core.types import Task
from evocell.networks.classifier import Classifier, DropPath
from evocell.networks.layers import Kernels, SafeConvolution
from evocell.spaces.darts.arch import CellSpec, DartsArch
from evocell.spaces.darts.cell import BLOCK_STATES, list_branches


class FactorizedReduce(nn.Module):
    """Halves the resolution with two stride-2 1x1 convolutions, offset by one pixel."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.even = _build_conv_bn(in_channels, out_channels // 2)
        self.odd = _build_conv_bn(in_channels, out_channels - out_channels // 2)

    def forward(self, feature_map: Tensor) -> Tensor:
        feature_map = feature_map.relu()
        can_shift = min(feature_map.shape[2:]) > 1
        shifted = F.pad(feature_map[:, :, 1:, 1:], (0, 1, 0, 1)) if can_shift else feature_map
        # Slicing replaces the stride: oneDNN's strided 1x1 backward pass can overrun its buffer.
        halves = [self.even(feature_map[..., ::2, ::2]), self.odd(shifted[..., ::2, ::2])]
        return torch.cat(halves, dim=1)


class DartsCell(nn.Module):
    """The normal or reduction cell that `spec` describes."""

    def __init__(self, spec: CellSpec, dropout: float) -> None:
        super().__init__()
        channels = spec.block_shape.channels
        branches = list_branches(spec.cell)
        self.sources = [source for _, source in branches]
        first_channels, second_channels = (shape.channels for shape in spec.input_shapes)
        first_projection = (
            FactorizedReduce(first_channels, channels)
            if spec.follows_reduction
            else _build_relu_conv_bn(first_channels, channels)
        )
        second_projection = _build_relu_conv_bn(second_channels, channels)
        self.projections = nn.ModuleList([first_projection, second_projection])
        self.branches = nn.ModuleList(
            _build_branch(operation, channels, stride=spec.get_stride(source), dropout=dropout)
            for operation, source in branches
        )

    def forward(self, *inputs: Tensor) -> Tensor:
        """Apply the cell to the outputs of the two preceding cells."""
        states: dict[int, Tensor] = {
            state: self.projections[state](inputs[state])
            for state in (0, 1)
            if state in self.sources
        }
        # Lazy, because a branch may read the state of an earlier block.
        branch_outputs = (
            branch(states[source])
            for branch, source in zip(self.branches, self.sources, strict=True)
        )
        for state in BLOCK_STATES:
            states[state] = next(branch_outputs) + next(branch_outputs)
        return torch.cat([states[state] for state in BLOCK_STATES], dim=1)


class DartsBody(nn.Module):
    """Maps normalized images to the spatial mean of the last cell's output."""

    def __init__(self, arch: DartsArch, task: Task, dropout: float) -> None:
        super().__init__()
        channels = [shape.channels for shape in arch.list_stem_shapes(task)]
        stride = 1 if arch.size.get_stem(task) == "cifar" else 2
        self.stem = nn.ModuleList(
            [_build_conv_bn(task.channels, channels[0], kernel_size=3, stride=stride)]
        )
        self.stem.extend(
            _build_relu_conv_bn(in_channels, out_channels, kernel_size=3, stride=stride)
            for in_channels, out_channels in pairwise(channels)
        )
        self.cells = nn.ModuleList(DartsCell(spec, dropout) for spec in arch.iterate_cells(task))

    def forward(self, images: Tensor) -> Tensor:
        first_layer, *other_layers = self.stem
        current: Tensor = first_layer(images)
        previous = current
        for layer in other_layers:
            previous, current = current, layer(current)
        for cell in self.cells:
            previous, current = current, cell(previous, current)
        return current.mean(dim=(2, 3))


def build_darts_network(
    arch: DartsArch, task: Task, *, kernels: Kernels, dropout: float
) -> Classifier:
    """Build `arch` for `task`, with `dropout` after each branch. `kernels` does not apply."""
    cell_channels = [spec.output_shape.channels for spec in arch.iterate_cells(task)]
    network = Classifier(DartsBody(arch, task, dropout), cell_channels[-1], task)
    network.feature_map_module = f"body.cells.{arch.size.depth - 1}"
    auxiliary_index = 2 * arch.size.depth // 3
    network.auxiliary_input = (f"body.cells.{auxiliary_index}", cell_channels[auxiliary_index])
    return network


def _build_branch(operation: str, channels: int, *, stride: int, dropout: float) -> nn.Module:
    """Build `operation`, followed by dropout and drop path unless it is the identity."""
    layers: nn.Module
    match operation:
        case "skip_connect" if stride == 1:
            return nn.Identity()
        case "skip_connect":
            layers = FactorizedReduce(channels, channels)
        case "max_pool_3x3":
            layers = nn.MaxPool2d(3, stride, padding=1)
        case "avg_pool_3x3":
            layers = nn.AvgPool2d(3, stride, padding=1, count_include_pad=False)
        case "dil_conv_3x3" | "dil_conv_5x5":
            kernel_size = int(operation[-1])
            layers = _build_separable_convolution(channels, kernel_size, stride=stride, dilation=2)
        case _:
            kernel_size = int(operation[-1])
            layers = nn.Sequential(
                *_build_separable_convolution(channels, kernel_size, stride=stride),
                *_build_separable_convolution(channels, kernel_size, stride=1),
            )
    return nn.Sequential(layers, nn.Dropout(dropout), DropPath())


def _build_relu_conv_bn(
    in_channels: int, out_channels: int, *, kernel_size: int = 1, stride: int = 1
) -> nn.Sequential:
    convolution = SafeConvolution(
        in_channels, out_channels, kernel_size, stride=stride, padding=kernel_size // 2, bias=False
    )
    return nn.Sequential(nn.ReLU(), convolution, nn.BatchNorm2d(out_channels))


def _build_conv_bn(
    in_channels: int, out_channels: int, *, kernel_size: int = 1, stride: int = 1
) -> nn.Module:
    layers = _build_relu_conv_bn(in_channels, out_channels, kernel_size=kernel_size, stride=stride)
    # A slice keeps the submodule names "1" and "2", which stored weights use.
    return layers[1:]


def _build_separable_convolution(
    channels: int, kernel_size: int, *, stride: int, dilation: int = 1
) -> nn.Sequential:
    """Build a ReLU, a depthwise convolution, a 1x1 convolution and a batch norm."""
    depthwise = SafeConvolution(
        channels,
        channels,
        kernel_size,
        stride=stride,
        padding=dilation * (kernel_size // 2),
        dilation=dilation,
        groups=channels,
        bias=False,
    )
    return _build_relu_conv_bn(channels, channels).insert(1, depthwise)
