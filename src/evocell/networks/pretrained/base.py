"""The classifier of a sub-network, and the interface of its backbone-specific part."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Self

from torch import Tensor, nn

from evocell.core.types import Task
from evocell.networks.classifier import Classifier

type StateDict = Mapping[str, Tensor]

# Keeps the standardization from amplifying features that are nearly constant.
_FEATURE_VARIANCE_FLOOR = 1e-3


class Trunk(nn.Module, ABC):
    """Maps normalized images to pooled features, one layer of the backbone at a time.

    Args:
        depth: The number of layers, including skipped ones.
    """

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.depth = depth

    def train(self, mode: bool = True) -> Self:
        """Set the mode, except that batch norms keep the backbone's statistics.

        With the statistics of a user's images, they lose much of what pre-training has learned.
        """
        super().train(mode)
        for module in self.modules():
            if hasattr(module, "running_mean"):
                module.eval()
        return self

    def forward(self, images: Tensor) -> Tensor:
        state = self.embed_images(images)
        for index in range(self.depth):
            state = self.run_layer(index, state)
        return self.pool_features(state)

    @abstractmethod
    def embed_images(self, images: Tensor) -> Tensor:
        """Return the input of layer 0."""

    @abstractmethod
    def run_layer(self, index: int, state: Tensor) -> Tensor:
        """Return the output of layer `index` for its input `state`."""

    @abstractmethod
    def probe_layer(self, index: int, state: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return `run_layer`'s result, and the features of the trunk truncated before the layer.

        The features are None where computing them would add noticeably to the forward pass.
        """

    @abstractmethod
    def pool_features(self, state: Tensor) -> Tensor:
        """Return the features, shape (batch, feature_count), from the last layer's output."""

    @abstractmethod
    def inherit_weights(self, weights: StateDict, images: Tensor) -> None:
        """Load the backbone's `weights`, and fit the edited layers on the normalized `images`."""

    @abstractmethod
    def freeze_prefix(self, fraction: float) -> None:
        """Exclude the stem and about this `fraction` of the layers from training."""


class PretrainedClassifier(Classifier):
    """A `trunk`, a batch norm that standardizes its `feature_count` features, and a linear head."""

    supports_sharding = True

    def __init__(self, trunk: Trunk, feature_count: int, task: Task) -> None:
        super().__init__(
            nn.Sequential(trunk, nn.BatchNorm1d(feature_count, _FEATURE_VARIANCE_FLOOR)),
            feature_count,
            task,
        )

    @property
    def trunk(self) -> Trunk:
        trunk = self.get_submodule("body.0")
        assert isinstance(trunk, Trunk)
        return trunk

    @property
    def feature_norm(self) -> nn.BatchNorm1d:
        norm = self.get_submodule("body.1")
        assert isinstance(norm, nn.BatchNorm1d)
        return norm

    def freeze_prefix(self, fraction: float) -> None:
        self.trunk.freeze_prefix(fraction)
