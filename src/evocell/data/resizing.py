"""Bilinear resizing with Pillow: of one image, of deep and multi-band images, and of batches."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evocell.data.intensity import round_to_8_bit

RESIZE_METHOD = "Pillow's Image.resize((width, height), Image.BILINEAR) on the whole upright image"
# For larger images, the copies that a batch needs take longer than one call per image.
MAX_BATCH_PIXEL_COUNT = 64 * 64
_PROBE_IMAGE_COUNT = 8
_IMAGES_PER_CHUNK = 32


def resize_to_array(image: Image.Image, height: int, width: int) -> NDArray[Any]:
    """Resize `image` by `RESIZE_METHOD` to an array of shape (height, width, channel)."""
    if image.size != (width, height):
        image = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(height, width, -1)


def resize_bands(values: NDArray[Any], height: int, width: int) -> NDArray[Any]:
    """Resize each band of uint8 or float32 `values`, of shape (height, width, band).

    An output value is the weighted mean of the inputs that are not NaN, or NaN if there are none.
    """
    if values.shape[:2] == (height, width):
        return values
    is_missing = np.isnan(values)
    if is_missing.any():
        sums = resize_bands(np.nan_to_num(values), height, width)
        weights = resize_bands((~is_missing).astype(np.float32), height, width)
        with np.errstate(invalid="ignore"):
            return np.asarray(sums / weights)
    bands = map(Image.fromarray, values.transpose(2, 0, 1))
    return np.concatenate([resize_to_array(band, height, width) for band in bands], axis=2)


def resize_images(
    pixels: NDArray[np.uint8], indices: NDArray[np.intp], height: int, width: int
) -> NDArray[np.uint8]:
    """Resize the images at `indices` of `pixels`, shape (image, height, width, channel)."""
    if pixels.shape[1:3] == (height, width):
        return pixels[indices]
    resized = np.empty((len(indices), height, width, pixels.shape[3]), np.uint8)
    _, input_height, input_width, channel_count = pixels.shape
    is_batched = input_height * input_width <= MAX_BATCH_PIXEL_COUNT and channel_count in (1, 3)

    def resize_chunk(start: int) -> None:
        chunk = slice(start, start + _IMAGES_PER_CHUNK)
        images = pixels[indices[chunk]]
        if is_batched:
            resized[chunk] = resize_batch(images, height, width)
        elif channel_count == 3:
            resized[chunk] = [resize_to_array(_to_image(image), height, width) for image in images]
        else:
            resized[chunk] = [resize_bands(image, height, width) for image in images]

    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        list(pool.map(resize_chunk, range(0, len(indices), _IMAGES_PER_CHUNK)))
    return resized


def stack_small_arrays(images: list[Any], is_unit_range: bool = False) -> NDArray[np.uint8] | None:
    """Return `images` with shape (image, height, width, channel) if `resize_batch` suits them.

    They must be small grayscale or RGB arrays or tensors of one shape and type: uint8 or, with
    `is_unit_range`, floats in [0, 1].
    """
    shape: tuple[int, ...] = tuple(getattr(images[0], "shape", ()))
    if len(shape) not in (2, 3) or not 0 < prod(shape) <= 3 * MAX_BATCH_PIXEL_COUNT:
        return None
    layouts = {(getattr(image, "shape", None), getattr(image, "dtype", None)) for image in images}
    if len(layouts) > 1:
        return None
    batch = np.stack([np.atleast_3d(np.asarray(image)) for image in images])
    if batch.shape[3] not in (1, 3):
        batch = batch.transpose(0, 2, 3, 1)
    if batch.shape[3] not in (1, 3):
        return None
    if is_unit_range and batch.dtype.kind == "f" and batch.min() >= 0 and batch.max() <= 1:
        return round_to_8_bit(batch.astype(np.float32) * 255)
    return batch if batch.dtype == np.uint8 else None


def resize_batch(pixels: NDArray[np.uint8], height: int, width: int) -> NDArray[np.uint8]:
    """Resize `pixels`, of shape (image, height, width, channel), as `resize_to_array` would."""
    if _is_resized_horizontally_first(pixels.shape[1:], height, width):
        return _resize_in_two_passes(pixels, height, width)
    transposed = _resize_in_two_passes(pixels.swapaxes(1, 2), width, height)
    return transposed.swapaxes(1, 2)


@cache
def _is_resized_horizontally_first(shape: tuple[int, ...], height: int, width: int) -> bool:
    """Return the order of Pillow's two passes, which depends on the sizes and affects rounding."""
    noise = np.random.default_rng(0).integers(0, 256, (_PROBE_IMAGE_COUNT, *shape), np.uint8)
    expected = [resize_to_array(_to_image(image), height, width) for image in noise]
    return np.array_equal(_resize_in_two_passes(noise, height, width), expected)


def _to_image(pixels: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def _resize_in_two_passes(pixels: NDArray[np.uint8], height: int, width: int) -> NDArray[np.uint8]:
    """Resize horizontally, then vertically. Each pass is one call on all the images, joined."""
    image_count, input_height, input_width, channel_count = pixels.shape
    if input_width != width:
        rows = pixels.reshape(-1, input_width, channel_count)
        pixels = resize_to_array(_to_image(rows), len(rows), width)
    if input_height != height:
        columns = pixels.reshape(image_count, input_height, -1).swapaxes(0, 1)
        image = Image.fromarray(columns.reshape(input_height, -1))
        resized = resize_to_array(image, height, image.width)
        pixels = resized.reshape(height, image_count, -1).swapaxes(0, 1)
    return pixels.reshape(image_count, height, width, channel_count)
