"""Batch norm folding, which prepares a trained network for export."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn

from evocell.networks.classifier import Classifier
from evocell.networks.pretrained.convolutional import ConvolutionUnit

_BatchNorm = nn.BatchNorm1d | nn.BatchNorm2d


class _LayerReference(NamedTuple):
    """The child module `name` of `parent`."""

    parent: nn.Module
    name: str

    @property
    def layer(self) -> nn.Module:
        return self.parent.get_submodule(self.name)

    def replace_layer(self, layer: nn.Module) -> None:
        setattr(self.parent, self.name, layer)


@torch.no_grad()
def fold_batch_norms(network: Classifier) -> None:
    """Fold the batch norms of `network` into adjacent layers, in place.

    A batch norm is folded into the head that follows it or into the layer that precedes it. One
    that follows an addition or pooling has no such layer. It becomes a depthwise 1x1 convolution,
    which int8 runtimes support. The network's outputs in evaluation mode do not change.
    """
    for module in list(network.modules()):
        if isinstance(module, ConvolutionUnit):
            module.fold_batch_norm()
    _fold_into_head(network)
    _fold_into_preceding_layers(network)
    _replace_with_convolutions(network)


def find_head_norm(network: Classifier) -> nn.BatchNorm1d | None:
    """Return the batch norm that export folds into the head of `network`, if any."""
    references = _flatten_sequential(network.body) if network.supports_bn_folding else []
    layer = references[-1].layer if references else None
    return layer if isinstance(layer, nn.BatchNorm1d) else None


def _fold_into_head(network: Classifier) -> None:
    if norm := find_head_norm(network):
        scale, shift = _compute_scale_and_shift(norm)
        network.head.bias.add_(network.head.weight @ shift)
        network.head.weight.mul_(scale)
        _flatten_sequential(network.body)[-1].replace_layer(nn.Identity())


def _fold_into_preceding_layers(network: Classifier) -> None:
    for module in list(network.modules()):
        for previous, current in pairwise(_flatten_sequential(module)):
            layer = previous.layer
            norm = current.layer
            if isinstance(norm, _BatchNorm) and isinstance(layer, nn.Conv2d | nn.Linear):
                _fold_into_layer(layer, norm)
                current.replace_layer(nn.Identity())


def _replace_with_convolutions(network: Classifier) -> None:
    for module in list(network.modules()):
        for name, child in list(module.named_children()):
            if isinstance(child, nn.BatchNorm2d):
                channels = child.num_features
                convolution = nn.Conv2d(
                    channels, channels, kernel_size=1, groups=channels, bias=False
                )
                nn.init.ones_(convolution.weight)
                _fold_into_layer(convolution, child)
                setattr(module, name, convolution)


def _flatten_sequential(module: nn.Module) -> list[_LayerReference]:
    """List the layers of a nested `nn.Sequential` in execution order; none for other modules."""
    # A subclass may override `forward`, so the type must match exactly.
    if type(module) is not nn.Sequential:
        return []
    references = []
    for name, child in module.named_children():
        references += _flatten_sequential(child) or [_LayerReference(module, name)]
    return references


def _compute_scale_and_shift(norm: _BatchNorm) -> tuple[Tensor, Tensor]:
    """Return the per-channel affine transform that `norm` applies in evaluation mode."""
    scale = norm.weight * (norm.get_buffer("running_var") + norm.eps).rsqrt()
    return scale, norm.bias - scale * norm.get_buffer("running_mean")


def _fold_into_layer(layer: nn.Conv2d | nn.Linear, norm: _BatchNorm) -> None:
    """Update the weight and bias of `layer` so that it computes `norm(layer(input))`."""
    scale, shift = _compute_scale_and_shift(norm)
    layer.weight *= scale.view(-1, *[1] * (layer.weight.ndim - 1))
    layer.bias = nn.Parameter(shift if layer.bias is None else layer.bias * scale + shift)
