"""Backbone weights that the driver shares with its workers, which need no hub or cache."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Self

import numpy as np
import safetensors.torch

from evocell.backbones.backbone import Backbone
from evocell.execution.executor import Executor, SharedArray
from evocell.networks.pretrained.builder import BackboneWeights

_CACHED_BACKBONE_COUNT = 5


@dataclass(frozen=True)
class SharedBackbone:
    """A `backbone`, and a handle to the `content` of its weights file."""

    backbone: Backbone
    content: SharedArray = field(compare=False)

    @classmethod
    def share(cls, backbone: Backbone, executor: Executor) -> Self:
        return cls(backbone, executor.share_array(np.fromfile(backbone.weights_file, np.uint8)))


@lru_cache(_CACHED_BACKBONE_COUNT)
def load_backbone_weights(shared: SharedBackbone) -> BackboneWeights:
    state = {
        key: tensor.float() if tensor.is_floating_point() else tensor
        for key, tensor in safetensors.torch.load(shared.content().tobytes()).items()
    }
    return BackboneWeights(state, shared.backbone.mean, shared.backbone.std)
