"""Arrays as images: the order of their axes, and whether they hold 8-bit images."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evocell.data.native_image import MAX_BAND_COUNT, ImageError, NativeImage, make_native_image

# Interpolation and noise leave values beyond black and white by up to these fractions of the range.
MAX_OVERSHOOT = 0.25
_MAX_MEAN_OVERSHOOT = 0.005
# Images that span less of their nominal range would lose too much when rounded to 8 bits.
MIN_RANGE_FRACTION = 0.25
_MIN_FRACTIONS_PER_HOT_PIXEL = 20
_ROUNDING_TOLERANCE = 0.01


class RangeSummary(NamedTuple):
    """The values of an array that may hold an 8-bit image.

    Attributes:
        maximum: Its own `array_maximum`.
        low: Its lowest value.
        high: Its highest value.
        fitting_maxima: Those of 1 and 255 for which `fits_range` holds.
        lossless_maxima: Those for which `has_8_bit_levels` holds.
    """

    maximum: float
    low: float
    high: float
    fitting_maxima: list[int]
    lossless_maxima: list[int]


def decode_array(values: NDArray[Any]) -> NativeImage:
    """Convert an H x W, H x W x C or C x H x W array."""
    is_image = values.ndim in (2, 3) and values.size > 0 and values.dtype.kind in "biuf"
    if is_image and values.ndim == 3:
        values = move_bands_last(values)
        is_image = values.shape[2] <= MAX_BAND_COUNT
    if not is_image:
        raise ImageError(
            f"has shape {values.shape} and dtype {values.dtype}, so it is not an image; pass a "
            f"numeric array of shape H x W, H x W x C or C x H x W, with at most {MAX_BAND_COUNT} "
            "channels."
        )
    if values.dtype == np.bool_:
        values = values * np.uint8(255)
    image = make_native_image(values, decoder="array", may_have_alpha=values.shape[2:] == (4,))
    if image.dtype in ("uint8", "uint16", "int16"):
        return image
    return replace(image, array_maximum=infer_array_maximum(values))


def move_bands_last(values: NDArray[Any]) -> NDArray[Any]:
    """Return the 3-D `values` with shape (height, width, band)."""
    first, middle, last = values.shape
    if last in (1, 3) or first in (1, 3):
        has_bands_first = last not in (1, 3)
    elif middle in (first, last):
        has_bands_first = first != middle
    else:
        has_bands_first = first < last
    return values.transpose(1, 2, 0) if has_bands_first else values


def infer_array_maximum(values: NDArray[Any]) -> float:
    """Return 1 or 255: the value of white if `values` are 8-bit images in a wider type."""
    if values.dtype.kind != "f":
        return 255
    is_above_unit_range = values > 1 + MAX_OVERSHOOT
    if not is_above_unit_range.any():
        return 1
    # A few hot pixels among many fractions do not make this a black image in [0, 255].
    fraction_count = np.count_nonzero((values > 0) & (values <= 1))
    is_hot_pixels = fraction_count > _MIN_FRACTIONS_PER_HOT_PIXEL * is_above_unit_range.sum()
    return 1 if is_hot_pixels else 255


def summarize_range(image: NativeImage) -> RangeSummary:
    values = np.asarray(image.content)
    return RangeSummary(
        maximum=image.array_maximum or 0,
        low=float(values.min()),
        high=float(values.max()),
        fitting_maxima=[maximum for maximum in (1, 255) if fits_range(values, maximum)],
        lossless_maxima=[maximum for maximum in (1, 255) if has_8_bit_levels(values, maximum)],
    )


def infer_shared_maximum(sample: Sequence[RangeSummary]) -> float | None:
    """Return one `array_maximum` for the arrays of a data set, or None if they need a scale."""
    maximum = max((array.maximum for array in sample), default=None)
    if maximum is None or not all(maximum in array.fitting_maxima for array in sample):
        return None
    span = max(array.high for array in sample) - min(array.low for array in sample)
    is_lossless = all(maximum in array.lossless_maxima for array in sample)
    return maximum if is_lossless or span >= MIN_RANGE_FRACTION * maximum else None


def apply_shared_maximum(image: NativeImage, maximum: float | None) -> NativeImage:
    """Return `image` with the `array_maximum` of its data set or batch, if it has one itself."""
    if image.array_maximum in (None, maximum):
        return image
    values = np.asarray(image.content)
    # Fractions of 255 identify an image in [0, 1], which is not a dark image in [0, 255].
    is_unit_range = maximum == 255 and has_8_bit_levels(values, 1)
    if is_unit_range and not has_8_bit_levels(values, 255):
        return image
    return replace(image, array_maximum=maximum)


def fits_range(values: NDArray[Any], maximum: float) -> bool:
    """Return whether `values` are in [0, `maximum`], apart from a slight overshoot."""
    if values.min() >= 0 and values.max() <= maximum:
        return True
    overshoot = np.abs(values - np.clip(values, 0, maximum)) / maximum
    return bool(overshoot.max() <= MAX_OVERSHOOT and overshoot.mean() <= _MAX_MEAN_OVERSHOOT)


def has_8_bit_levels(values: NDArray[Any], maximum: float) -> bool:
    """Return whether every value is a multiple of `maximum` / 255."""
    levels = values * (255 / maximum)
    error = np.abs(levels - np.rint(levels)).max()
    # Values far below the first level would otherwise pass as zeros.
    return bool(error <= _ROUNDING_TOLERANCE * min(1, np.abs(levels).max()))
