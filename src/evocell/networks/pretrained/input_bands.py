"""Adapting a backbone that was trained on RGB images to any number of bands."""

from collections.abc import Sequence

import torch
from torch import Tensor


def adapt_input_kernel(kernel: Tensor, images: Tensor) -> Tensor:
    """Return the first layer's `kernel` for the channel count of `images`."""
    if kernel.shape[1] == images.shape[1]:
        return kernel
    from timm.models import adapt_input_conv  # Slow to import.

    adapted: Tensor = adapt_input_conv(images.shape[1], kernel)
    return adapted


def adapt_statistic(values: Sequence[float], channel_count: int) -> Tensor:
    """Return a backbone's input mean or standard deviation, shape (channel_count, 1, 1)."""
    statistic = torch.tensor(values, dtype=torch.float32)
    if len(values) != channel_count:
        statistic = statistic.mean().expand(channel_count)
    return statistic.view(-1, 1, 1)
