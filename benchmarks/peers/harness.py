"""Shared code of the peers' scripts: arguments, data, augmentation and scoring."""

import argparse
import ctypes
import platform
import random
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

_CPU_CAPABILITIES = torch.cpu.get_capabilities()
HAS_BFLOAT16 = bool(_CPU_CAPABILITIES.get("avx512_bf16") or _CPU_CAPABILITIES.get("amx_bf16"))
# Larger validation splits are sampled, so that the time goes to training.
MAX_VALID_IMAGE_COUNT = 1_000
# Larger batches are slower, since their activations do not fit in the CPU's cache.
_INFERENCE_BATCH_PIXEL_COUNT = 8 * 224**2
# Parameters of glibc's mallopt, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4


class Split(NamedTuple):
    """uint8 `pixels` of shape (image_count, height, width, 3), and their `labels`."""

    pixels: Tensor
    labels: Tensor

    @property
    def class_count(self) -> int:
        return int(self.labels.max()) + 1

    def sample(self, image_count: int) -> Self:
        """Return at most `image_count` images, in a random order that is the same in every call."""
        generator = torch.Generator().manual_seed(0)
        indices = torch.randperm(len(self.labels), generator=generator)[:image_count]
        return self._replace(pixels=self.pixels[indices], labels=self.labels[indices])


def create_parser(docstring: str) -> argparse.ArgumentParser:
    """Return a parser with the arguments that all peers share."""
    parser = argparse.ArgumentParser(description=docstring.splitlines()[0])
    parser.add_argument("splits_file", help="an .npz file from benchmarks.peer_runner.write_splits")
    parser.add_argument("--seconds", type=float, default=600)
    return parser


def initialize_process() -> None:
    """Seed the random number generators, and make glibc keep freed memory, as evocell does."""
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
        mallopt(_M_MMAP_MAX, 0)


def load_splits(splits_file: str) -> list[Split]:
    """Return the training, validation and test splits."""
    arrays = np.load(splits_file)
    return [
        Split(
            pixels=torch.from_numpy(arrays[f"{name}_images"]),
            labels=torch.from_numpy(arrays[f"{name}_labels"]),
        )
        for name in ("train", "val", "test")
    ]


def autocast() -> torch.autocast:
    """Return a context manager that enables bfloat16 if the CPU supports it natively."""
    return torch.autocast("cpu", torch.bfloat16, enabled=HAS_BFLOAT16)


def translate_randomly(images: Tensor, max_offset: int) -> Tensor:
    """Translate each image by up to `max_offset` pixels per axis, with reflection padding."""
    image_count, _, height, width = images.shape
    padded = F.pad(images, (max_offset,) * 4, "reflect").permute(0, 2, 3, 1)
    windows = padded.unfold(1, height, 1).unfold(2, width, 1)
    top, left = torch.randint(2 * max_offset + 1, (2, image_count))
    crops = windows[torch.arange(image_count), top, left]
    return crops.contiguous(memory_format=torch.channels_last)


def flip_horizontally(images: Tensor, mask: Tensor) -> Tensor:
    """Flip the images for which the boolean `mask` is true."""
    return torch.where(mask.view(-1, 1, 1, 1), images.flip(3), images)


def get_inference_batch_size(resolution: int) -> int:
    return max(1, _INFERENCE_BATCH_PIXEL_COUNT // resolution**2)


@torch.no_grad()
def compute_accuracy(predict: Callable[[Tensor], Tensor], split: Split, resolution: int) -> float:
    """Score `predict`, which maps uint8 pixels to logits with a network of input `resolution`."""
    batches = split.pixels.split(get_inference_batch_size(resolution))
    with autocast():
        logits = torch.cat([predict(batch) for batch in batches])
    return int((logits.argmax(dim=1) == split.labels).sum()) / len(split.labels)


def count_macs(forward: Callable[[], object]) -> int:
    # The counter ignores the CPU's fused attention kernel.
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        forward()
    return counter.get_total_flops() // 2
