"""Building the network of a `PretrainedArch`, and giving it its backbone's weights."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from evocell.core.errors import UsageError
from evocell.core.types import Task
from evocell.networks.layers import Kernels
from evocell.networks.pretrained.base import PretrainedClassifier, StateDict, Trunk
from evocell.networks.pretrained.convolutional import ConvolutionTrunk
from evocell.networks.pretrained.input_bands import adapt_statistic
from evocell.networks.pretrained.transformer import TransformerTrunk
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.spaces.pretrained.cost import count_features
from evocell.spaces.pretrained.layout import ConvolutionLayout, OpaqueLayout, TransformerLayout


@dataclass(frozen=True)
class BackboneWeights:
    """A backbone's `state` dict, and the per-channel `mean` and `std` of its inputs."""

    state: StateDict
    mean: tuple[float, ...]
    std: tuple[float, ...]


class _TransformerClassifier(PretrainedClassifier):
    def resize_position_embeddings(
        self, weights: Mapping[str, Tensor], source_task: Task
    ) -> dict[str, Tensor]:
        trunk = self.trunk
        assert isinstance(trunk, TransformerTrunk)
        patch_size = trunk.patches.stride[0]
        grid = (source_task.height // patch_size, source_task.width // patch_size)
        key = "body.0.positions"
        return {key: trunk.resample_positions(weights[key], grid)}


def build_pretrained_network(
    arch: PretrainedArch, task: Task, *, kernels: Kernels, dropout: float = 0.0
) -> PretrainedClassifier:
    """Build `arch` with random weights. `dropout` does not apply to inherited layers."""
    feature_count = count_features(arch, task.channels)
    trunk: Trunk
    match arch.layout:
        case ConvolutionLayout():
            trunk = ConvolutionTrunk(arch, arch.layout, task.channels)
            return PretrainedClassifier(trunk, feature_count, task)
        case TransformerLayout():
            trunk = TransformerTrunk(arch, arch.layout, task.channels, kernels)
            return _TransformerClassifier(trunk, feature_count, task)
        case OpaqueLayout():
            from evocell.networks.pretrained.opaque import OpaqueTrunk  # Imports timm.

            trunk = OpaqueTrunk(arch, arch.layout, task.channels)
            network = PretrainedClassifier(trunk, feature_count, task)
            # timm's batch norms may include an activation, and its forward passes are unknown.
            network.supports_bn_folding = False
            network.supports_cuda_graphs = False
            network.supports_sharding = False
            return network


@torch.no_grad()
def inherit_weights(
    network: PretrainedClassifier, backbone: BackboneWeights, images: Tensor
) -> None:
    """Load `backbone` into the trunk of `network`, and leave it in evaluation mode.

    Args:
        network: A result of `build_pretrained_network`, on the device of `images`.
        backbone: The weights of its backbone.
        images: Training images at its input size, on which edited layers are fitted.
    """
    network.eval()
    network.mean.copy_(adapt_statistic(backbone.mean, images.shape[1]))
    network.deviation.copy_(adapt_statistic(backbone.std, images.shape[1]))
    try:
        network.trunk.inherit_weights(backbone.state, network.normalize(images))
    except (KeyError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "state_dict" not in str(error):
            raise
        cause = " ".join(str(error).split())[:200]
        raise UsageError(
            f"The backbone's weights do not fit its timm architecture ({cause}); use a backbone "
            "(--backbone) that was saved with timm's default model arguments."
        ) from error
