"""Shuffled batches of images on the training device."""

import mmap
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from evocell.networks.classifier import Classifier
from evocell.training.distributed import SINGLE_PROCESS, ProcessGroup

_MAX_DEVICE_RESIDENT_BYTES = 2 * 2**30
_MAX_RESIZE_CACHE_BYTES = 2**30
# Resized images are cached only if the originals have at least this many times more pixels.
_MIN_CACHED_REDUCTION = 4


def to_tensor(array: NDArray[Any], device: str | torch.device) -> Tensor:
    """Return `array` as a tensor on `device`. On the CPU, the two share memory."""
    # torch warns about read-only arrays, such as Ray's. Training never writes to them.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return torch.from_numpy(array).to(device)


def to_network_input(pixels: Tensor) -> Tensor:
    """Convert uint8 (batch, height, width, channel) to float (batch, channel, height, width).

    The result has values in [0, 1] and channels-last memory format.
    """
    return pixels.permute(0, 3, 1, 2).float().div_(255)


def should_stream(array: NDArray[np.uint8]) -> bool:
    """Return whether `array` is too large to be copied to the training device whole."""
    return isinstance(array, np.memmap) or array.nbytes > _MAX_DEVICE_RESIDENT_BYTES


class PixelStore:
    """Images that can be indexed on the training device.

    A memory map or an array above 2 GiB is streamed: it stays on the host and is copied one batch
    at a time. Any other array is copied to the device once.

    Args:
        array: uint8 pixels of shape (image, height, width, channel), or a tensor of them that is
            already on `device`.
        device: The training device.
        size: The height and width to resize to, as Pillow's bilinear filter does.
    """

    def __init__(
        self, array: NDArray[np.uint8] | Tensor, device: str, size: tuple[int, int] | None = None
    ) -> None:
        image_count, height, width, channel_count = array.shape
        self.shape = (image_count, *(size or (height, width)), channel_count)
        if not (isinstance(array, Tensor) or should_stream(array)):
            array = to_tensor(array, device)
        self.is_streamed = not isinstance(array, Tensor)
        self._array = array
        self._device = device
        self._prefetch_executor = ThreadPoolExecutor(1)

    def __getitem__(self, indices: Tensor) -> Tensor:
        if isinstance(self._array, Tensor):
            return self._resize(self._array.index_select(0, indices))
        return self._resize(torch.from_numpy(self._array[indices.cpu().numpy()]).to(self._device))

    def _resize(self, pixels: Tensor) -> Tensor:
        if pixels.shape[1:] == self.shape[1:]:
            return pixels
        size = self.shape[1:3]
        images = pixels.permute(0, 3, 1, 2)
        if pixels.is_cpu:
            # Only the CPU has a kernel for uint8, and there it is much the fastest.
            return F.interpolate(images, size, mode="bilinear", antialias=True).permute(0, 2, 3, 1)
        # Antialiasing does not change an enlarged image, and its kernel is slower.
        is_reduced = size[0] < images.shape[2] or size[1] < images.shape[3]
        images = F.interpolate(images.float(), size, mode="bilinear", antialias=is_reduced)
        return images.round().byte().permute(0, 2, 3, 1).contiguous()

    def prefetch_images(self, indices: Tensor) -> None:
        """Load the images at `indices` into the page cache while the device computes."""
        if self.is_streamed:
            one_byte_per_page = self._array.reshape(len(self._array), -1)[:, :: mmap.PAGESIZE]
            self._prefetch_executor.submit(one_byte_per_page.__getitem__, indices.cpu().numpy())


@dataclass(frozen=True, slots=True)
class TrainingSet:
    """A data set's `pixels` and `labels`, and the `indices` that make up one epoch."""

    pixels: PixelStore
    labels: Tensor
    indices: Tensor


class BatchIterator:
    """An endless stream of shuffled batches, resized to the network's input size.

    Epochs are concatenated, so all batches have the same shape and no image is dropped. Resizing
    large images can cost more than a training step, so the results are cached unless the
    originals are already on a GPU.

    Args:
        training_set: The images to iterate over.
        network: Its `resize` module is applied to the images.
        batch_size: Images per step, over all processes.
        generator: The source of randomness for shuffling.
        process_group: Each process gets a disjoint shard of every batch.

    Attributes:
        index_queue: Shuffled indices that have not been returned yet.
    """

    def __init__(
        self,
        training_set: TrainingSet,
        network: Classifier,
        *,
        batch_size: int,
        generator: torch.Generator,
        process_group: ProcessGroup = SINGLE_PROCESS,
    ) -> None:
        self._indices = training_set.indices
        self._pixels = training_set.pixels
        self._resize = network.resize
        self._generator = generator
        self._batch_size = process_group.round_batch_size(min(batch_size, len(self._indices)))
        self._shard = slice(process_group.rank, self._batch_size, process_group.size)
        self.index_queue = self._indices[:0]

        sample = self._pixels[self._indices[:1]]
        self._resize_cache = self._allocate_resize_cache(sample)
        self._is_uncached = sample.new_ones(self._pixels.shape[0], dtype=torch.bool)

    def __next__(self) -> tuple[Tensor, Tensor]:
        """Return the indices and the images of this process's shard of the next batch."""
        while len(self.index_queue) < self._batch_size:
            permutation = torch.randperm(
                len(self._indices), generator=self._generator, device=self._indices.device
            )
            self.index_queue = torch.cat([self.index_queue, self._indices[permutation]])
        indices = self.index_queue[self._shard]
        self.index_queue = self.index_queue[self._batch_size :]
        images = self._load_images(indices)
        self._pixels.prefetch_images(self.index_queue[self._shard])
        return indices, images

    def _allocate_resize_cache(self, sample: Tensor) -> Tensor | None:
        """Return an empty cache for all resized images, or None if caching has no benefit."""
        resized_shape = self._resize(to_network_input(sample)).permute(0, 2, 3, 1).shape[1:]
        image_count = self._pixels.shape[0]
        is_much_smaller = _MIN_CACHED_REDUCTION * resized_shape.numel() <= sample.numel()
        fits_in_memory = image_count * resized_shape.numel() <= _MAX_RESIZE_CACHE_BYTES
        is_on_host = sample.is_cpu or self._pixels.is_streamed
        if is_much_smaller and fits_in_memory and is_on_host:
            return sample.new_empty((image_count, *resized_shape))
        return None

    def _load_images(self, indices: Tensor) -> Tensor:
        if self._resize_cache is None:
            return self._load_and_resize(indices)
        uncached_indices = indices[self._is_uncached[indices]]
        if len(uncached_indices):
            resized = self._load_and_resize(uncached_indices).permute(0, 2, 3, 1)
            self._resize_cache[uncached_indices] = resized.mul(255).round_().byte()
            self._is_uncached[uncached_indices] = False
        return to_network_input(self._resize_cache[indices])

    def _load_and_resize(self, indices: Tensor) -> Tensor:
        images: Tensor = self._resize(to_network_input(self._pixels[indices]))
        return images
