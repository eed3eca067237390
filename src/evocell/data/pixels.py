"""Conversion of one image to a network's 8-bit input, shared by training and prediction."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from enum import IntEnum
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evocell.data.decoders.arrays import MIN_RANGE_FRACTION, fits_range
from evocell.data.decoders.per_image_scaling import read_scaled_image
from evocell.data.decoders.pillow import convert_mode, convert_to_opaque
from evocell.data.decoders.registry import read_native_image, suppress_decoder_messages
from evocell.data.intensity import apply_scale, round_to_8_bit, stretch_contrast
from evocell.data.native_image import ImageError, NativeImage, wrap_pixels
from evocell.data.resizing import resize_bands, resize_to_array
from evocell.storage.preprocessing import DEFAULT_PREPROCESSING, IntensityScale, Preprocessing

DECODE_THREAD_COUNT = os.cpu_count() or 1
CHUNK_SIZE = 256
# For smaller images, contention for the GIL costs more time than threads save.
MIN_THREADED_PIXEL_COUNT = 128 * 128
# An image is out of range if most of its values are beyond the scale by this many times its span.
_OUT_OF_RANGE_MARGIN = 0.5
# It also is if at least this fraction of its values is beyond the scale by this smaller margin.
_MIN_SATURATED_FRACTION = 0.99
_SATURATION_MARGIN = 0.02
# An image of another sample type must span this many 8-bit levels to count as in the same units.
_MIN_LEVEL_SPAN = 2


class Fit(IntEnum):
    """How well an image suits a `Preprocessing`."""

    GOOD = 0
    # Most values are clipped. That may be real, so the image is used, with a warning.
    OUT_OF_RANGE = 1
    # It has another bit depth, and the intensity of its values is unknown.
    WRONG_DEPTH = 2
    # Every value is no data.
    NO_DATA = 3


class ConvertedImage(NamedTuple):
    """Pixels of shape (height, width, channel), and whether they are reliable."""

    pixels: NDArray[np.uint8]
    fit: Fit


def read_image(
    image: Any, resolution: int | None = None, preprocessing: Preprocessing = DEFAULT_PREPROCESSING
) -> NativeImage | None:
    """Decode `image` as `preprocessing` requires; see `registry.read_native_image`."""
    if not preprocessing.scales_each_image:
        return read_native_image(image, resolution)
    decoded = read_scaled_image(image, resolution)
    if decoded is None and not preprocessing.uses_pillow_only:
        decoded = read_native_image(image, resolution)
    if decoded is not None and decoded.dtype != "uint8":
        return NativeImage(wrap_pixels(stretch_contrast(np.asarray(decoded.content))))
    return decoded


def canonicalize_image(image: NativeImage, channels: int) -> NativeImage:
    """Remove alpha unless `channels` is 4, and convert 8-bit RGB with equal channels to mode L.

    A grayscale image then has the same digest however it was stored.
    """
    if channels != 4 and image.shape[2] == 4:
        image = _remove_alpha(image)
    if isinstance(image.content, Image.Image):
        content = _reduce_to_grayscale(image.content)
        return image if content is image.content else replace(image, content=content)
    return image


def _reduce_to_grayscale(image: Image.Image) -> Image.Image:
    """Return `image` in mode L if it is RGB with equal channels, and otherwise unchanged."""
    if image.mode == "RGB":
        # A 4 x 4 sample rules out most color images without copying all their pixels.
        sample = image.resize((4, 4), Image.Resampling.NEAREST)
        if _has_equal_channels(sample) and _has_equal_channels(image):
            return image.getchannel(0)
    return image


def get_8_bit_content(image: NativeImage) -> Image.Image | NDArray[np.uint8] | None:
    """Return the content of an 8-bit image, also of one in a wider array type; else None."""
    content = image.content
    if isinstance(content, Image.Image) or content.dtype == np.uint8:
        return content
    if image.array_maximum and fits_range(content, image.array_maximum):
        converted = _convert_range(content, image.array_maximum)
        return _reduce_to_grayscale(converted) if isinstance(converted, Image.Image) else converted
    return None


def convert_image(
    image: NativeImage, shape: tuple[int, int, int], preprocessing: Preprocessing
) -> ConvertedImage:
    """Scale and resize a result of `canonicalize_image`.

    Args:
        image: The image.
        shape: The output height, width and channel count. Color is converted to grayscale for one
            channel, but a grayscale image may keep its single channel.
        preprocessing: Provides the intensity scale.

    Raises:
        ImageError: The band count of `image` cannot be converted to the channel count.
    """
    height, width, channels = shape
    band_count = image.shape[2]
    if band_count != channels and not {band_count, channels} <= {1, 3}:
        raise ImageError(
            f"has a band count of {band_count} where {channels} is expected; use images that all "
            "have the same bands."
        )
    is_8_bit = isinstance(image.content, Image.Image) or image.content.dtype == np.uint8
    if preprocessing.scale and not is_8_bit:
        is_known_dtype = image.dtype in preprocessing.dtypes
        return _apply_scale(np.asarray(image.content), shape, preprocessing.scale, is_known_dtype)

    fit = Fit.WRONG_DEPTH if preprocessing.graph_scale else Fit.GOOD
    content = get_8_bit_content(image)
    if content is None:
        content, fit = _convert_without_scale(image)
    if not isinstance(content, Image.Image):
        return ConvertedImage(resize_bands(content, height, width), fit)
    if channels == 1:
        content = convert_mode(content, "L")
    return ConvertedImage(resize_to_array(content, height, width), fit)


def convert_to_channels(pixels: NDArray[np.uint8], channels: int) -> NDArray[np.uint8]:
    """Convert (height, width, band) `pixels` to `channels` bands, for display or for a teacher.

    Grayscale is repeated. Other bands are averaged in `channels` groups of adjacent ones, except
    that the first three of four bands are used as RGB.
    """
    band_count = pixels.shape[2]
    if band_count == channels:
        return pixels
    if band_count < channels:
        return pixels[:, :, np.arange(channels) % band_count]
    if (band_count, channels) == (3, 1):
        return np.asarray(Image.fromarray(pixels).convert("L"))[:, :, None]
    if (band_count, channels) == (4, 3):
        return pixels[:, :, :3]
    groups = np.array_split(pixels, channels, axis=2)
    return round_to_8_bit(np.stack([group.mean(axis=2) for group in groups], axis=2))


def describe_fit(fit: Fit, dtype: str, preprocessing: Preprocessing) -> str:
    """Return the rest of a sentence that starts with the name of an image of type `dtype`."""
    if fit is Fit.NO_DATA:
        return "has only no-data values; remove it."
    expected = f"{' and '.join(preprocessing.dtypes)} images"
    if scale := preprocessing.scale:
        expected += f" with values from {min(scale.low):.6g} to {max(scale.high):.6g}"
    if fit is Fit.OUT_OF_RANGE:
        return f"has values far outside those of the training data, {expected}; check its units."
    return (
        f"has {dtype} values, but the training data are {expected}; convert it to their bit depth "
        "and units."
    )


def describe_unused_frames(image_count: int, first_name: str) -> str:
    """Return the warning about `image_count` files that have several pages or frames."""
    return (
        f"Only the first page or frame is used of {image_count:,} multi-frame "
        f"{'image' if image_count == 1 else 'images'}, such as {first_name}; to use the others, "
        "save each as a file."
    )


def map_in_chunks[Input, Output](
    decode: Callable[[Input], Output],
    images: Iterable[Input],
    pixel_count: int = MIN_THREADED_PIXEL_COUNT,
    size: int = CHUNK_SIZE,
    decode_batch: Callable[[list[Input]], list[Output] | None] = lambda chunk: None,
) -> Iterator[tuple[list[Input], list[Output]]]:
    """Apply `decode` to `images`, and yield the inputs and outputs of one chunk at a time.

    Args:
        decode: A thread-safe function of one image.
        images: Consumed lazily.
        pixel_count: Typical size of an image. Large images are decoded on all cores.
        size: Maximum number of images per chunk.
        decode_batch: A faster equivalent of `decode` for a chunk, which returns None to decline.
    """
    with ThreadPoolExecutor(DECODE_THREAD_COUNT) as executor:
        map_function = executor.map if pixel_count >= MIN_THREADED_PIXEL_COUNT else map
        for chunk in map(list, batched(images, size, strict=False)):
            with suppress_decoder_messages():
                outputs = decode_batch(chunk) or list(map_function(decode, chunk))
            yield chunk, outputs


@contextmanager
def name_image_errors(name: object) -> Iterator[None]:
    """Convert an `ImageError` into a `UsageError` about the image called `name`."""
    try:
        yield
    except ImageError as error:
        raise error.with_name(name) from None


def _apply_scale(
    values: NDArray[np.float32],
    shape: tuple[int, int, int],
    scale: IntensityScale,
    is_known_dtype: bool,
) -> ConvertedImage:
    height, width, channels = shape
    if values.shape[2] > channels:
        values = values.mean(axis=2, keepdims=True)
    low = np.array(scale.low, np.float32)
    high = np.array(scale.high, np.float32)
    # Clipping first keeps an extreme value from spreading to its neighbors.
    clipped = np.clip(values, low, high)
    pixels = apply_scale(resize_bands(clipped, height, width), scale)
    valid_count = np.count_nonzero(~np.isnan(clipped))
    if not valid_count:
        return ConvertedImage(pixels, Fit.NO_DATA)
    excess = np.abs(values - clipped)
    far_count = np.count_nonzero(excess > _OUT_OF_RANGE_MARGIN * (high - low))
    saturated_count = np.count_nonzero(excess > _SATURATION_MARGIN * (high - low))
    is_out_of_range = (
        far_count > valid_count / 2 or saturated_count >= _MIN_SATURATED_FRACTION * valid_count
    )
    if not is_known_dtype and (is_out_of_range or np.ptp(pixels) < _MIN_LEVEL_SPAN):
        return ConvertedImage(pixels, Fit.WRONG_DEPTH)
    return ConvertedImage(pixels, Fit.OUT_OF_RANGE if is_out_of_range else Fit.GOOD)


def _convert_without_scale(image: NativeImage) -> tuple[Image.Image | NDArray[np.uint8], Fit]:
    """Convert a deep image by the nominal range of its type, if it evidently uses that range."""
    values = np.asarray(image.content)
    maximum = 1 if image.dtype.startswith("float") else 65535
    if fits_range(values, maximum) and np.ptp(values) >= MIN_RANGE_FRACTION * maximum:
        return _convert_range(values, maximum), Fit.GOOD
    return wrap_pixels(stretch_contrast(values)), Fit.WRONG_DEPTH


def _convert_range(values: NDArray[Any], maximum: float) -> Image.Image | NDArray[np.uint8]:
    return wrap_pixels(round_to_8_bit(values * (255 / maximum)))


def _remove_alpha(image: NativeImage) -> NativeImage:
    """Return a 4-band `image` with three bands if the fourth is opacity or opaque padding."""
    values = np.asarray(image.content)
    is_padded = values.dtype == np.uint8 and values[:, :, 3].min() == 255
    if not (image.may_have_alpha or is_padded):
        return image
    if (pixels := get_8_bit_content(image)) is not None:
        return replace(image, content=convert_to_opaque(Image.fromarray(np.asarray(pixels))))
    return replace(image, content=np.where(values[:, :, 3:] == 0, np.nan, values[:, :, :3]))


def _has_equal_channels(rgb_image: Image.Image) -> bool:
    values = rgb_image.tobytes()
    return values[0::3] == values[1::3] == values[2::3]
