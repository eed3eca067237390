"""The least-squares fits that build an edited layer without gradients."""

import torch
from torch import Tensor

# The ridge penalty, relative to the mean variance of the inputs.
_RELATIVE_PENALTY = 1e-3
_MAX_ROW_COUNT = 8192


def fit_linear_map(
    inputs: Tensor, targets: Tensor, prior_weight: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the weight and bias of the linear layer that best maps `inputs` to `targets`.

    Args:
        inputs: Shape (..., input_count).
        targets: Shape (..., output_count), with the same leading axes.
        prior_weight: Shape (output_count, input_count). The weight is regularized toward it, so
            that it decides the directions in which `inputs` do not vary. The default is zero.
    """
    inputs = inputs.flatten(0, -2)
    targets = targets.flatten(0, -2)
    if len(inputs) > _MAX_ROW_COUNT:
        generator = torch.Generator().manual_seed(0)
        rows = torch.randperm(len(inputs), generator=generator)[:_MAX_ROW_COUNT]
        inputs, targets = inputs[rows], targets[rows]
    if prior_weight is None:
        prior_weight = inputs.new_zeros(targets.shape[1], inputs.shape[1])
    input_mean = inputs.mean(dim=0)
    centered = inputs - input_mean
    residuals = targets - targets.mean(dim=0) - centered @ prior_weight.T
    gram = centered.T @ centered
    # With few rows for each input, a stronger penalty prevents overfitting.
    penalty = _RELATIVE_PENALTY + 0.1 * inputs.shape[1] / len(inputs)
    gram.diagonal().add_(penalty * gram.diagonal().mean() + 1e-8)
    weight = prior_weight + torch.linalg.solve(gram, centered.T @ residuals).T
    return weight, targets.mean(dim=0) - weight @ input_mean


def select_channels(
    activations: Tensor, weight: Tensor, channel_count: int, group_size: int = 1
) -> Tensor:
    """Return the sorted indices of the `channel_count` inputs that vary a layer's output most.

    Args:
        activations: The layer's inputs, shape (..., input_count).
        weight: Its weight, shape (output_count, input_count).
        channel_count: A multiple of `group_size`.
        group_size: The number of adjacent channels that are kept or dropped together.
    """
    variances = activations.flatten(0, -2).var(dim=0, correction=0) * weight.square().sum(dim=0)
    groups = variances.view(-1, group_size).sum(dim=1).topk(channel_count // group_size).indices
    offsets = torch.arange(group_size, device=groups.device)
    indices: Tensor = groups.sort().values[:, None] * group_size + offsets
    return indices.flatten()
