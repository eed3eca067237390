"""A pretrained timm model with its preprocessing."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, Self

import timm
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.peers.clock import pause_clock
from benchmarks.peers.harness import Split, compute_accuracy, count_macs


@cache
def download_weights(name: str) -> str:
    """Return the weights file of the timm model `name`. A download is not timed."""
    with pause_clock():
        return hf_hub_download(f"timm/{name}", "model.safetensors")


@dataclass
class TimmModel:
    """`network`, from the timm model `name`, for square images with a side of `resolution`."""

    name: str
    network: Any
    resolution: int
    mean: Tensor
    std: Tensor

    @classmethod
    def load(cls, name: str, *, resolution: int, class_count: int) -> Self:
        """Load the pretrained weights, with a new head of `class_count` outputs, or none for 0."""
        has_fixed_size = timm.get_pretrained_cfg(name).fixed_input_size
        network = timm.create_model(
            name,
            pretrained=True,
            pretrained_cfg_overlay={"file": download_weights(name), "custom_load": False},
            num_classes=class_count,
            **({"img_size": resolution} if has_fixed_size else {}),
        )
        # timm's random head has logits of a large variance, which short trainings do not correct.
        for parameter in network.get_classifier().parameters():
            nn.init.zeros_(parameter)
        mean, std = (255 * torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))
        return cls(name, network.to(memory_format=torch.channels_last), resolution, mean, std)

    @property
    def description(self) -> str:
        return f"`{self.name.partition('.')[0]}` at {self.resolution} px"

    @cached_property
    def macs(self) -> int:
        self.network.eval()
        images = torch.zeros(1, 3, self.resolution, self.resolution)
        return count_macs(lambda: self.network(images))

    def resize_pixels(self, pixels: Tensor) -> Tensor:
        """Resize uint8 `pixels` of shape (image_count, side, side, 3) to `resolution`."""
        if pixels.shape[1] == self.resolution:
            return pixels
        images = pixels.permute(0, 3, 1, 2)
        resized = F.interpolate(images, self.resolution, mode="bicubic", antialias=True)
        return resized.permute(0, 2, 3, 1)

    def preprocess_pixels(self, pixels: Tensor) -> Tensor:
        """Convert uint8 `pixels` to the network's input, of shape (image_count, 3, side, side)."""
        images = self.resize_pixels(pixels).float().sub_(self.mean).div_(self.std)
        return images.permute(0, 3, 1, 2)

    def compute_accuracy(self, split: Split) -> float:
        self.network.eval()
        return compute_accuracy(
            lambda pixels: self.network(self.preprocess_pixels(pixels)), split, self.resolution
        )
