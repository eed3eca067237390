"""Class activation maps for the network of any space."""

from collections.abc import Iterator
from contextlib import ExitStack
from math import log

import torch
from torch import Tensor, nn

_MIN_POSITION_COUNT = 4
# Padding and rounding change the aspect ratio of a feature map by less than this factor.
_MAX_ASPECT_RATIO_ERROR = 2.0


def compute_activation_map(network: nn.Module, image: Tensor, label: int) -> Tensor | None:
    """Return each position's contribution to the logit of `label`, relative to the mean logit.

    The contribution is activation times gradient, summed over channels, in the last feature map or
    token sequence whose positions affect the logits. With average pooling and a linear head, that
    is the classic class activation map, up to a constant factor.

    Args:
        network: A classifier in evaluation mode.
        image: Its input, shape (channel, height, width).
        label: A class index.

    Returns:
        Shape (grid_height, grid_width), or None if no module has such an output.
    """
    activations: list[Tensor] = []

    def record_output(module: nn.Module, inputs: object, output: object) -> None:
        outputs = output if isinstance(output, list | tuple) else [output]
        activations.extend(item for item in outputs if isinstance(item, Tensor))

    with torch.enable_grad(), ExitStack() as hooks:
        for module in network.modules():
            hooks.enter_context(module.register_forward_hook(record_output))
        (logits,) = network(image[None].clone().requires_grad_())
        margin = logits[label] - logits.mean()

    aspect_ratio = image.shape[2] / image.shape[1]
    for activation in reversed(activations):
        if not activation.requires_grad or _arrange_as_grid(activation, aspect_ratio) is None:
            continue
        (gradient,) = torch.autograd.grad(
            margin, activation, retain_graph=True, materialize_grads=True
        )
        contributions = _arrange_as_grid(activation.detach() * gradient, aspect_ratio)
        # A head that reads only the class token has no gradient at the last patch tokens.
        if contributions is not None and contributions.any():
            return contributions.sum(dim=2)
    return None


def _arrange_as_grid(activation: Tensor, aspect_ratio: float) -> Tensor | None:
    """Return the view (height, width, channel) of a batch of one that best fits `aspect_ratio`."""
    if activation.ndim not in (3, 4) or len(activation) != 1:
        return None

    def compute_log_error(grid: Tensor) -> float:
        return abs(log(grid.shape[1] / grid.shape[0] / aspect_ratio))

    grid = min(_iterate_grid_views(activation[0]), key=compute_log_error)
    is_spatial = grid.shape[0] * grid.shape[1] >= _MIN_POSITION_COUNT
    return grid if is_spatial and compute_log_error(grid) <= log(_MAX_ASPECT_RATIO_ERROR) else None


def _iterate_grid_views(features: Tensor) -> Iterator[Tensor]:
    """Yield each reading of a feature map, or of (token, channel), as (height, width, channel)."""
    if features.ndim == 3:
        yield features.permute(1, 2, 0)
        yield features
        return
    # With and without a leading class token.
    for tokens in (features[1:], features):
        for height in range(1, len(tokens) + 1):
            if len(tokens) % height == 0:
                yield tokens.unflatten(0, (height, -1))
