"""Estimation of one intensity scale for a data set, from its training images alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, log2
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evocell.core.errors import UsageError
from evocell.data.dataset import ImageDataset
from evocell.data.decoders.arrays import MIN_RANGE_FRACTION
from evocell.data.fingerprints import Indices
from evocell.data.intensity import sample_values
from evocell.data.pixels import canonicalize_image, map_in_chunks, read_image
from evocell.data.source import Source
from evocell.storage.preprocessing import IntensityScale, Preprocessing

_TARGET_IMAGE_COUNT = 512
_MIN_IMAGES_PER_CLASS = 3
_MAX_SAMPLE_COUNT = 2**23
_MAX_PIXELS_PER_IMAGE = 2048
# Up to this fraction of the images of a class may be outliers, at each end.
_OUTLIER_IMAGE_FRACTION = 0.1
# Values up to this many spans beyond the typical range extend the scale; others are clipped.
_TAIL_SPAN_COUNT = 1
# These values are real in some data sets, and fill values where they are far from all others.
_FILL_VALUES = (0, 255, 999, 4095, 9999, 16383, 32767, 65534, 65535, 99999, 2**31, 2**32)
_MIN_DISTINCT_VALUE_COUNT = 16
# Color bands share one range, which preserves hues, unless a band would get less of it than this.
_MIN_SHARED_SPAN_FRACTION = 1 / 8
_MAX_DTYPE_MAGNITUDE_RATIO = 16
_MAX_INHERITED_EXCESS = 0.1


@dataclass(frozen=True)
class _ImageStatistics:
    """One image's label and type, and values with bands in the last axis.

    Attributes:
        pixels: A sample of its pixels.
        minima: A sample of the minima of 2 x 2 blocks, in which isolated high values do not occur.
        maxima: The same for maxima.
    """

    label: int
    dtype: str
    pixels: NDArray[np.float32]
    minima: NDArray[np.float32]
    maxima: NDArray[np.float32]


def estimate_preprocessing(
    source: Source,
    dataset: ImageDataset,
    train_indices: Indices,
    inherited_scale: IntensityScale | None = None,
) -> Preprocessing:
    """Return the preprocessing for `dataset`, with a scale if any training image is deep.

    Args:
        source: The original images.
        dataset: `source`, decoded without a scale.
        train_indices: The training images, in an order that is independent of file names.
        inherited_scale: That of a model to fine-tune. It is kept if it suits the images.

    Raises:
        UsageError: The images have several deep types, with values of different magnitudes.
    """
    if not dataset.is_deep[train_indices].any():
        return dataset.preprocessing
    dtypes = tuple(np.unique(dataset.original_dtypes).tolist())
    deep_indices = train_indices[dataset.original_dtypes[train_indices] != "uint8"]
    statistics = _collect_statistics(source, dataset, _sample_indices(dataset, deep_indices))
    if 2 * len(deep_indices) > len(train_indices):
        _check_common_units(dataset.name, statistics)
    scale = _estimate_scale(statistics, band_count=dataset.pixels.shape[3])
    if "uint8" in dtypes:
        scale = _round_to_bit_depth(scale)
    if inherited_scale and _is_covered(scale, inherited_scale):
        scale = inherited_scale
    return replace(dataset.preprocessing, scale=scale, dtypes=dtypes)


def _sample_indices(dataset: ImageDataset, indices: Indices) -> Indices:
    """Return the first of `indices` in every class, so that a rare class is represented."""
    indices = indices[np.argsort(dataset.labels[indices], kind="stable")]
    by_class = np.split(indices, np.flatnonzero(np.diff(dataset.labels[indices])) + 1)
    count_per_class = max(_MIN_IMAGES_PER_CLASS, _TARGET_IMAGE_COUNT // len(by_class))
    return np.concatenate([class_indices[:count_per_class] for class_indices in by_class])


def _collect_statistics(
    source: Source, dataset: ImageDataset, indices: Indices
) -> list[_ImageStatistics]:
    channels = dataset.pixels.shape[3]
    pixel_count = int(
        np.clip(_MAX_SAMPLE_COUNT // (len(indices) * channels), 16, _MAX_PIXELS_PER_IMAGE)
    )

    def summarize_original(original: tuple[int, Any]) -> _ImageStatistics | None:
        index, encoded_image = original
        if (image := read_image(encoded_image)) is None:
            return None
        values = np.asarray(canonicalize_image(image, channels).content, np.float32)
        if values.shape[2] > channels:
            values = values.mean(axis=2, keepdims=True)
        values = np.broadcast_to(values, (*values.shape[:2], channels))
        return _ImageStatistics(
            label=int(dataset.labels[index]),
            dtype=image.dtype,
            pixels=sample_values(values.reshape(-1, channels), pixel_count),
            minima=_reduce_blocks(np.minimum, np.fmax, values, pixel_count),
            maxima=_reduce_blocks(np.maximum, np.fmin, values, pixel_count),
        )

    originals = dataset.iterate_originals(source, indices)
    chunks = map_in_chunks(summarize_original, originals, source.native_shape.pixel_count)
    return [result for _, results in chunks for result in results if result]


def _reduce_blocks(
    block_function: np.ufunc, group_function: np.ufunc, values: NDArray[np.float32], max_count: int
) -> NDArray[np.float32]:
    """Reduce every 2 x 2 block, and then groups of blocks, to at most `max_count` pixels."""
    if values.shape[0] > 1:
        values = block_function(values[1:], values[:-1])
    if values.shape[1] > 1:
        values = block_function(values[:, 1:], values[:, :-1])
    blocks = values.reshape(-1, values.shape[2])
    group_starts = np.arange(0, len(blocks), ceil(len(blocks) / max_count))
    return np.asarray(group_function.reduceat(blocks, group_starts))


def _estimate_scale(statistics: Sequence[_ImageStatistics], band_count: int) -> IntensityScale:
    ranges = np.array([_estimate_band_range(statistics, band) for band in range(band_count)])
    low, high = ranges.T
    shared_span = high.max() - low.min()
    if band_count == 3 and (high - low).min() >= _MIN_SHARED_SPAN_FRACTION * shared_span:
        low = np.full(band_count, low.min())
        high = np.full(band_count, high.max())
    # A constant band needs a positive span too.
    high = np.where(high > low, high, low + np.maximum(1, np.abs(low)))
    return IntensityScale(tuple(low.tolist()), tuple(high.tolist()))


def _estimate_band_range(statistics: Sequence[_ImageStatistics], band: int) -> tuple[float, float]:
    """Return the range of `band`, without fill values, isolated pixels and outlier images."""
    values = np.unique(np.concatenate([image.pixels[:, band] for image in statistics]))
    values = values[~np.isnan(values)]
    if not len(values):
        return 0, 0
    fill_values = _find_fill_values(values)
    values = np.setdiff1d(values, fill_values)

    # Each image contributes two values that whole blocks reach, one from below and one from above.
    extremes_by_label: dict[int, list[tuple[np.float32, np.float32]]] = {}
    for image in statistics:
        maxima, minima = (
            blocks[~np.isnan(blocks) & ~np.isin(blocks, fill_values)]
            for blocks in (image.maxima[:, band], image.minima[:, band])
        )
        if len(maxima) and len(minima):
            extremes_by_label.setdefault(image.label, []).append((maxima.min(), minima.max()))
    bounds = []
    for extremes in extremes_by_label.values():
        lows, highs = np.sort(extremes, axis=0).T
        outlier_count = min(ceil(_OUTLIER_IMAGE_FRACTION * len(lows)), (len(lows) - 1) // 2)
        bounds += [float(lows[outlier_count]), float(highs[-1 - outlier_count])]
    if len(set(bounds)) < 2:
        return float(values[0]), float(values[-1])

    margin = _TAIL_SPAN_COUNT * (max(bounds) - min(bounds))
    inliers = values[(values >= min(bounds) - margin) & (values <= max(bounds) + margin)]
    return float(inliers.min(initial=min(bounds))), float(inliers.max(initial=max(bounds)))


def _find_fill_values(distinct_values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return those sorted `distinct_values` that are undeclared markers of no data.

    A marker is conventional, or the lowest value and negative. It is farther from the bulk of the
    other values than those are from each other.
    """
    if len(distinct_values) < _MIN_DISTINCT_VALUE_COUNT:
        return distinct_values[:0]
    is_candidate = np.isin(np.abs(distinct_values), _FILL_VALUES)
    is_candidate[0] |= distinct_values[0] < 0
    low, high = np.quantile(distinct_values[~is_candidate], [0.001, 0.999], method="nearest")
    distances = np.maximum(low - distinct_values, distinct_values - high)
    return np.asarray(distinct_values[is_candidate & (distances > high - low)])


def _round_to_bit_depth(scale: IntensityScale) -> IntensityScale:
    """Return the nominal range, such as 0 to 4095, of deep images that use much of it.

    Their brightness then matches that of the 8-bit images in the same data set.
    """
    low = min(scale.low)
    high = max(scale.high)
    white = 1.0 if high <= 1 else 2.0 ** max(8, ceil(log2(high + 1))) - 1
    if low < 0 or high - low < MIN_RANGE_FRACTION * white:
        return scale
    return IntensityScale(low=(0.0,) * len(scale.low), high=(white,) * len(scale.high))


def _is_covered(scale: IntensityScale, outer: IntensityScale) -> bool:
    """Return whether `outer` neither clips `scale` nor leaves it too few 8-bit levels."""
    outer_span = np.subtract(outer.high, outer.low)
    low = np.subtract(scale.low, outer.low) / outer_span
    high = np.subtract(scale.high, outer.low) / outer_span
    is_inside = (low >= -_MAX_INHERITED_EXCESS) & (high <= 1 + _MAX_INHERITED_EXCESS)
    return bool((is_inside & (high - low >= _MIN_SHARED_SPAN_FRACTION)).all())


def _check_common_units(name: str, statistics: Sequence[_ImageStatistics]) -> None:
    """Raise `UsageError` if the values of two sample types differ too much for one scale."""
    magnitudes_by_dtype: dict[str, list[float]] = {}
    for image in statistics:
        magnitude = float(np.nan_to_num(np.abs(image.pixels)).max())
        magnitudes_by_dtype.setdefault(image.dtype, []).append(magnitude)
    medians = sorted((np.median(values), dtype) for dtype, values in magnitudes_by_dtype.items())
    if len(medians) > 1 and medians[-1][0] > _MAX_DTYPE_MAGNITUDE_RATIO * medians[0][0]:
        raise UsageError(
            f"{name} mixes {medians[0][1]} images with values up to about {medians[0][0]:.3g} and "
            f"{medians[-1][1]} images with values up to about {medians[-1][0]:.3g}; convert them "
            "to the same units."
        )
