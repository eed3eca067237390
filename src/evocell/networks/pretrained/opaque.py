"""The trunk of any other timm model, which can only be resized and truncated."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from evocell.networks.pretrained.base import StateDict, Trunk
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.spaces.pretrained.layout import OpaqueLayout
from evocell.spaces.pretrained.tracing import create_feature_extractor


class OpaqueTrunk(Trunk):
    """Runs timm's feature extractor whole. The state is the pooled features of all its stages."""

    def __init__(self, arch: PretrainedArch, layout: OpaqueLayout, channels: int) -> None:
        super().__init__(arch.depth)
        self._layout = layout
        self._options: dict[str, Any] = {
            "depth": arch.depth,
            "channels": channels,
            "size": arch.size,
        }
        self.extractor: Any = create_feature_extractor(layout, **self._options)
        self._feature_counts = self.extractor.feature_info.channels()
        is_channels_last = getattr(self.extractor, "output_fmt", None) == "NHWC"
        self._pixel_axes = (1, 2) if is_channels_last else (2, 3)

    def embed_images(self, images: Tensor) -> Tensor:
        feature_maps = self.extractor(images)
        return torch.cat([output.mean(dim=self._pixel_axes) for output in feature_maps], dim=1)

    def run_layer(self, index: int, state: Tensor) -> Tensor:
        return state

    def probe_layer(self, index: int, state: Tensor) -> tuple[Tensor, Tensor | None]:
        return state, state.split(self._feature_counts, dim=1)[index - 1]

    def pool_features(self, state: Tensor) -> Tensor:
        return state[:, -self._feature_counts[-1] :]

    def inherit_weights(self, weights: StateDict, images: Tensor) -> None:
        # timm renames the keys, resamples the positions and adapts the first layer's channels. It
        # only logs a missing key, whose random initial value then differs between two loads.
        with _suppress_timm_logs():
            first_state, second_state = (self._load_state(weights, seed) for seed in (0, 1))
        for key, tensor in first_state.items():
            if not torch.equal(tensor, second_state[key]):
                raise KeyError(key)
        self.extractor.load_state_dict(first_state)

    def _load_state(self, weights: StateDict, seed: int) -> StateDict:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            state: StateDict = create_feature_extractor(
                self._layout,
                **self._options,
                pretrained=True,
                pretrained_cfg_overlay={"state_dict": dict(weights), "custom_load": False},
            ).state_dict()
        return state

    def freeze_prefix(self, fraction: float) -> None:
        parameters = list(self.extractor.parameters())
        for parameter in parameters[: round(fraction * len(parameters))]:
            parameter.requires_grad_(False)


@contextmanager
def _suppress_timm_logs() -> Iterator[None]:
    """Hide the warning about the weights that a truncated model does not use."""
    logger = logging.getLogger("timm")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
