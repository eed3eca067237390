"""Image features that need no pretrained weights: pooled responses to whitened image patches.

This is the single-layer network of Coates, Lee and Ng (2011), with patches as its filters.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

PATCH_INPUT_SIZE = (32, 32)
_PATCH_SIDE = 5
_FILTER_COUNT = 192
# Added to the patches' eigenvalues, relative to their mean, so that noise is not amplified.
_EIGENVALUE_FLOOR = 0.01
# The responses are averaged over the whole image, and over each cell of a grid.
_GRID_SIDES = (1, 2)


class PatchFeatureExtractor:
    """Takes its filters from `images`, of shape (image_count, channel_count, height, width)."""

    def __init__(self, images: Tensor) -> None:
        patches = F.unfold(images, _PATCH_SIDE, stride=2).mT.flatten(0, 1)
        mean = patches.mean(dim=0)
        patches -= mean
        eigenvalues, eigenvectors = torch.linalg.eigh(patches.T @ patches / len(patches))
        floor = _EIGENVALUE_FLOOR * eigenvalues.mean() + 1e-8
        whitening = eigenvectors * (eigenvalues.clamp(min=0) + floor).rsqrt()
        rows = torch.randint(
            len(patches), (_FILTER_COUNT,), generator=torch.Generator().manual_seed(0)
        )
        filters = F.normalize(patches[rows] @ whitening, dim=1) @ whitening.T
        self._bias = -filters @ mean
        self._kernel = filters.view(_FILTER_COUNT, -1, _PATCH_SIDE, _PATCH_SIDE)

    def extract_feature_sets(self, images: Tensor) -> list[list[Tensor]]:
        """Return a set of features for each pooling grid, with a block for each response sign."""
        responses = F.conv2d(images, self._kernel, self._bias)
        activations = [F.relu(responses - 1), F.relu(-responses - 1)]
        return [
            [F.adaptive_avg_pool2d(part, side).flatten(1).sqrt() for part in activations]
            for side in _GRID_SIDES
        ]
