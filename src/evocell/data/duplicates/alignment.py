"""The distance between the fine detail of two thumbnails, with or without aligning them first.

Detail is a band-pass filtered image, divided by its local contrast. That removes changes of color
and brightness, and lets every textured region count equally. For a correlation `r` between two
images' detail, the distance is `(1 - r) / r`: the ratio of what differs to what is shared.

Alignment fits an affine warp from coarse to fine, by the inverse compositional algorithm of Baker
and Matthews, "Lucas-Kanade 20 Years On" (2004).
"""

from typing import NamedTuple

import numpy as np

from evocell.data.duplicates.transforms import (
    HALF_SIDE,
    Floats,
    blur_images,
    make_chunks,
    make_points,
    sample_images,
    transform_images,
)
from evocell.data.fingerprints import THUMBNAIL_SIDE, Indices, Thumbnails

_MAX_DISTANCE = 20.0
# Local contrast is at least this fraction of the image's, plus a constant in gray levels.
_RELATIVE_CONTRAST_FLOOR = 0.25
_ABSOLUTE_CONTRAST_FLOOR = 0.5
# Below this many gray levels, detail is an artifact of compression, which unrelated images share.
_MIN_PEAK_CONTRAST = 1.0
_DETAIL_QUANTIZATION = 32
# Keeps a step finite for an image that varies in one direction only.
_DAMPING = 0.01
# Limits of a plausible warp: the change of any matrix entry, with the half side as the unit.
_MAX_WARP_CHANGE = 0.6


class _Level(NamedTuple):
    """One scale of the alignment. Lengths are in thumbnail pixels.

    Attributes:
        sigma: The Gaussian blur that is the upper limit of the pass band.
        stride: The spacing of the compared pixels.
        step_count: The number of Gauss-Newton steps.
        min_correlation: A pair below this after the steps is not aligned further.
    """

    sigma: float
    stride: int
    step_count: int
    min_correlation: float


_LEVELS = (
    _Level(sigma=2.0, stride=3, step_count=5, min_correlation=0.7),
    _Level(sigma=1.1, stride=2, step_count=3, min_correlation=0.6),
    _Level(sigma=0.6, stride=1, step_count=1, min_correlation=0.0),
)
# Only the center is aligned, because a crop or a rotation loses the borders.
_MARGIN = 4


class Pairs(NamedTuple):
    """Pairs of images, and the symmetry that maps each second image onto the first."""

    first: Indices
    second: Indices
    symmetries: Indices

    def select(self, selection: Indices | slice) -> Pairs:
        return Pairs(self.first[selection], self.second[selection], self.symmetries[selection])


class DetailComparer:
    """Measures distances between `thumbnails`, which have shape (image_count, 32, 32)."""

    def __init__(self, thumbnails: Thumbnails) -> None:
        self._thumbnails = thumbnails
        self._details = np.empty(thumbnails.shape, np.int8)
        for chunk in make_chunks(len(thumbnails)):
            details = _extract_detail(thumbnails[chunk], _LEVELS[-1].sigma)
            self._details[chunk] = np.rint(details * _DETAIL_QUANTIZATION).clip(-127, 127)

    def compare(self, pairs: Pairs) -> Floats:
        """Return the distance of every one of `pairs`, without alignment."""
        correlations = np.empty(len(pairs.first), np.float32)
        order = np.argsort(pairs.symmetries, kind="stable")
        for chunk in make_chunks(len(correlations)):
            first, second, symmetries = pairs.select(order[chunk])
            first_details = self._details[first]
            second_details = transform_images(self._details[second], symmetries)
            correlations[order[chunk]] = _correlate(
                first_details.reshape(len(first), -1).astype(np.float32),
                second_details.reshape(len(first), -1).astype(np.float32),
            )
        return _convert_to_distances(correlations)

    def align_and_compare(self, pairs: Pairs) -> Floats:
        """Return the distance of every one of `pairs` after alignment, which is much slower."""
        correlations = np.empty(len(pairs.first), np.float32)
        for chunk in make_chunks(len(correlations)):
            correlations[chunk] = self._align(pairs.select(chunk))
        return _convert_to_distances(correlations)

    def _align(self, pairs: Pairs) -> Floats:
        """Return the correlation of every pair after alignment, or 0 where that fails."""
        active = np.arange(len(pairs.first))
        warps = np.tile(np.eye(2, 3, dtype=np.float32), (len(active), 1, 1))
        for level in _LEVELS:
            first, second, symmetries = pairs.select(active)
            templates = self._get_details(first, level)
            images = transform_images(self._get_details(second, level), symmetries)
            warps, correlations = _refine_warps(templates, images, warps=warps, level=level)
            is_plausible = np.abs(warps - np.eye(2, 3)).max(axis=(1, 2)) < _MAX_WARP_CHANGE
            is_kept = is_plausible & (correlations > level.min_correlation)
            active = active[is_kept]
            warps = warps[is_kept]
        all_correlations = np.zeros(len(pairs.first), np.float32)
        all_correlations[active] = correlations[is_kept]
        return all_correlations

    def _get_details(self, indices: Indices, level: _Level) -> Floats:
        if level is _LEVELS[-1]:
            return self._details[indices].astype(np.float32) / _DETAIL_QUANTIZATION
        distinct_indices, positions = np.unique(indices, return_inverse=True)
        return _extract_detail(self._thumbnails[distinct_indices], level.sigma)[positions]


def _convert_to_distances(correlations: Floats) -> Floats:
    return np.asarray(1 / correlations.clip(1 / (1 + _MAX_DISTANCE), 1) - 1, np.float32)


def _correlate(first: Floats, second: Floats) -> Floats:
    """Return the cosine similarity of every row of `first` to that of `second`."""
    norms = np.sqrt(np.vecdot(first, first) * np.vecdot(second, second))
    return np.asarray(np.vecdot(first, second) / (norms + 1e-6))


def _extract_detail(thumbnails: Thumbnails, sigma: float) -> Floats:
    images = thumbnails.astype(np.float32)
    band = blur_images(images, sigma) - blur_images(images, 2.5 * sigma)
    energies = np.square(band)
    floors = _RELATIVE_CONTRAST_FLOOR**2 * energies.mean(axis=(1, 2), keepdims=True)
    floors += _ABSOLUTE_CONTRAST_FLOOR**2
    band[energies.max(axis=(1, 2), initial=0) < _MIN_PEAK_CONTRAST**2] = 0
    return np.asarray(band / np.sqrt(blur_images(energies, 3 * sigma) + floors))


def _refine_warps(
    templates: Floats, images: Floats, *, warps: Floats, level: _Level
) -> tuple[Floats, Floats]:
    """Return improved `warps`, shape (count, 2, 3), and the correlations that they reach."""
    start, stop = _MARGIN + level.stride // 2, THUMBNAIL_SIDE - _MARGIN
    points = make_points(np.arange(start, stop, level.stride))

    def select_grid(row_offset: int, column_offset: int) -> Floats:
        rows = slice(start + row_offset, stop + row_offset, level.stride)
        columns = slice(start + column_offset, stop + column_offset, level.stride)
        return templates[:, rows, columns].reshape(len(templates), points.shape[1])

    values = select_grid(0, 0)
    row_gradients = select_grid(1, 0) - select_grid(-1, 0)
    column_gradients = select_grid(0, 1) - select_grid(0, -1)
    # Shape (count, 6, point_count): the derivative of `values` by each entry of the warp.
    jacobians = np.concatenate(
        [row_gradients[:, None] * points, column_gradients[:, None] * points], axis=1
    ) * np.float32(HALF_SIDE / 2)
    hessians = jacobians @ jacobians.mT
    dampings = _DAMPING * np.linalg.trace(hessians) / 6 + 1
    inverse_hessians = np.linalg.inv(
        hessians + dampings[:, None, None] * np.eye(6, dtype=np.float32)
    )

    for _ in range(level.step_count):
        samples, is_inside = sample_images(images, warps, points)
        gradients = np.matvec(jacobians, (samples - values) * is_inside)
        steps = np.matvec(inverse_hessians, gradients).reshape(-1, 2, 3)
        # To first order, the inverse of the warp (I + step) is (I - step).
        warps = warps - warps[:, :, :2] @ steps
    samples, is_inside = sample_images(images, warps, points)
    return warps, _correlate(values * is_inside, samples * is_inside)
