"""Conversion of deep values to 8 bits by an `IntensityScale`, and back."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evocell.storage.preprocessing import IntensityScale

_MAX_PREVIEW_SAMPLE_COUNT = 4096
_PREVIEW_TAIL_FRACTION = 0.005


def get_scale_arrays(scale: IntensityScale) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return `low` and `gain` by channel, such that the 8-bit value is `(value - low) * gain`."""
    low = np.array(scale.low)
    gain = 255 / (np.array(scale.high) - low)
    return low.astype(np.float32), gain.astype(np.float32)


def apply_scale(values: NDArray[Any], scale: IntensityScale) -> NDArray[np.uint8]:
    """Convert `values`, with channels last, as the ONNX graph does. No data becomes black."""
    low, gain = get_scale_arrays(scale)
    return round_to_8_bit((values - low) * gain)


def invert_scale(pixels: NDArray[np.uint8], scale: IntensityScale) -> NDArray[np.float32]:
    """Return values that `apply_scale` converts to `pixels`, which have channels last."""
    low, gain = get_scale_arrays(scale)
    return np.asarray(pixels / gain + low, np.float32)


def round_to_8_bit(levels: NDArray[Any]) -> NDArray[np.uint8]:
    """Round and clip `levels` to [0, 255]. NaN becomes 0."""
    rounded = np.rint(levels).clip(0, 255)
    rounded[np.isnan(rounded)] = 0
    return np.asarray(rounded, np.uint8)


def stretch_contrast(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Scale one image to 8 bits by its own range, ignoring no data and extreme values."""
    sample = sample_values(values.reshape(-1), _MAX_PREVIEW_SAMPLE_COUNT)
    sample = np.sort(sample[~np.isnan(sample)])
    if not len(sample):
        return np.zeros(values.shape, np.uint8)
    tail_count = int(_PREVIEW_TAIL_FRACTION * len(sample))
    low = float(sample[tail_count])
    high = float(sample[-1 - tail_count])
    if low == high:
        low = float(np.nanmin(values))
        high = float(np.nanmax(values))
    return round_to_8_bit((values - low) / (high - low or 1) * 255)


def sample_values(values: NDArray[Any], max_count: int) -> NDArray[Any]:
    """Return up to `max_count` entries of the first axis, the same ones on every call."""
    if len(values) <= max_count:
        return values
    # Multiples of the golden ratio are evenly spread, and do not align with the image's columns.
    positions = np.arange(max_count) * ((5**0.5 - 1) / 2) % 1
    return values[(positions * len(values)).astype(np.intp)]
