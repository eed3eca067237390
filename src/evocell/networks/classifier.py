"""The classifier module that wraps the body of every space, and drop path."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from evocell.core.types import Task


class DropPath(nn.Module):
    """Zeroes a branch for a random subset of the batch in training (Larsson et al., 2017).

    The training loop sets the drop probability `rate`. With None, the layer is the identity.
    """

    rate: Tensor | float | None = None

    def forward(self, branch: Tensor) -> Tensor:
        if not self.training or self.rate is None:
            return branch
        mask_shape = (len(branch), *[1] * (branch.ndim - 1))
        keep_mask = branch.new_empty(mask_shape).bernoulli_(1 - self.rate)
        return branch * keep_mask.div_(1 - self.rate)


class Classifier(nn.Module):
    """Maps images with values in [0, 1] to logits: resize, normalize, `body`, linear head.

    Args:
        body: Maps normalized images to features of shape (batch, feature_count).
        feature_count: The number of inputs of the head.
        task: The input shape and class count.

    Attributes:
        mean: The per-channel mean of the training images.
        deviation: The per-channel standard deviation of the training images.
        supports_smaller_inputs: Whether to allow training below the resolution of `resize`.
        supports_cuda_graphs: Whether a training step can be captured in a CUDA graph.
        supports_sharding: Whether several threads may run it at once: it keeps no state between
            layers, and draws no random numbers unless the recipe has dropout.
        supports_bn_folding: Whether `fold_batch_norms` may be applied.
        has_normed_stem: Whether the body starts with a convolution whose output is normalized,
            so that the scale of its weights has no effect.
        feature_map_module: The name of the module whose output is pooled for the head.
        auxiliary_input: The name and channel count of the module that feeds an auxiliary head.
    """

    mean: Tensor
    deviation: Tensor
    supports_smaller_inputs = False
    supports_cuda_graphs = True
    supports_sharding = False
    supports_bn_folding = True
    has_normed_stem = False
    feature_map_module: str | None = None
    auxiliary_input: tuple[str, int] | None = None

    def __init__(self, body: nn.Module, feature_count: int, task: Task) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(task.channels, 1, 1))
        self.register_buffer("deviation", torch.ones(task.channels, 1, 1))
        self.resize: nn.Module = nn.Identity()
        self.body = body
        self.head = nn.Linear(feature_count, task.class_count)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.extract_features(self.resize(images)))
        return logits

    def extract_features(self, images: Tensor) -> Tensor:
        """Return the head's input for `images` that have already passed through `resize`.

        Training calls `resize` separately, so that augmentation runs at the smaller size.
        """
        features: Tensor = self.body(self.normalize(images))
        return features

    def normalize(self, images: Tensor) -> Tensor:
        mean, deviation = self.mean, self.deviation
        if images.is_cpu and not images.is_contiguous():
            # Broadcasting over the few channels of a channels-last batch is not vectorized.
            mean, deviation = (
                torch.empty_like(images[:1]).copy_(part) for part in (mean, deviation)
            )
        return (images - mean) / deviation

    def freeze_prefix(self, fraction: float) -> None:
        """Exclude about this `fraction` of the layers from training, if they are pretrained."""

    def resize_position_embeddings(
        self, weights: Mapping[str, Tensor], source_task: Task
    ) -> dict[str, Tensor]:
        """Interpolate the position embeddings in `weights` to this network's image size.

        By default, these are the tensors called `embedding`, of shape (1, channel, height, width).

        Args:
            weights: The state dict of the same architecture on `source_task`.
            source_task: The task that `weights` were trained on.

        Returns:
            The position embeddings only, by their keys in `weights`.
        """
        return {
            name: F.interpolate(weights[name], target.shape[2:], mode="bilinear")
            for name, target in self.state_dict().items()
            if name.endswith(".embedding") and name in weights
        }
