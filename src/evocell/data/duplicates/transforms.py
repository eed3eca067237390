"""Batched operations on thumbnails: symmetries, the DCT, blurring and interpolation.

The symmetries are the eight mirrorings and quarter turns of a square. Symmetry `s` transposes if
`s & 4`, then reverses the rows if `s & 2` and the columns if `s & 1`.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from evocell.data.fingerprints import THUMBNAIL_SIDE, Indices, Thumbnails

type Floats = NDArray[np.float32]

SYMMETRY_COUNT = 8
# Warps act on coordinates from -1 to 1. This is their unit in pixels.
HALF_SIDE = (THUMBNAIL_SIDE - 1) / 2

_CHUNK_SIZE = 128


def make_chunks(count: int) -> list[slice]:
    """Return slices that cover `range(count)`, small enough for the processor's cache."""
    return [slice(start, start + _CHUNK_SIZE) for start in range(0, count, _CHUNK_SIZE)]


def select_largest(values: Floats, count: int) -> tuple[Indices, Floats]:
    """Return the columns and values of the `count` largest in each row, in descending order.

    This overwrites `values`. For a small `count`, it is several times as fast as `np.argpartition`.
    """
    rows = np.arange(len(values))
    columns = np.empty((len(values), count), np.intp)
    largest = np.empty(columns.shape, np.float32)
    for rank in range(count):
        columns[:, rank] = values.argmax(axis=1)
        largest[:, rank] = values[rows, columns[:, rank]]
        values[rows, columns[:, rank]] = -np.inf
    return columns, largest


def transform_images[Pixel: np.generic](
    images: NDArray[Pixel], symmetries: Indices
) -> NDArray[Pixel]:
    """Apply one of `symmetries` to each of `images`, which have shape (count, side, side)."""
    transformed = images.copy()
    for symmetry in set(symmetries.tolist()) - {0}:
        is_selected = symmetries == symmetry
        selected = images[is_selected].mT if symmetry & 4 else images[is_selected]
        row_step = -1 if symmetry & 2 else 1
        column_step = -1 if symmetry & 1 else 1
        transformed[is_selected] = selected[:, ::row_step, ::column_step]
    return transformed


def transform_coefficients[Value: np.number](
    coefficients: NDArray[Value], symmetry: int
) -> NDArray[Value]:
    """Return the DCT of the transformed images, given theirs with shape (..., side, side)."""
    signs = (-1) ** np.arange(coefficients.shape[-1], dtype=np.int8)
    transformed = coefficients.mT if symmetry & 4 else coefficients
    if symmetry & 2:
        transformed = transformed * signs[:, None]
    return transformed * signs if symmetry & 1 else transformed


def make_dct_basis(frequency_count: int, side: int) -> Floats:
    """Return the lowest orthonormal DCT-II vectors, shape (frequency_count, side)."""
    positions = (np.arange(side) + 0.5) / side
    basis = np.cos(np.pi * np.arange(frequency_count)[:, None] * positions)
    return np.asarray(basis / np.linalg.norm(basis, axis=1, keepdims=True), np.float32)


def halve_images(images: Thumbnails | Floats) -> Floats:
    """Return the means of the 2x2 blocks of `images`, which have shape (count, side, side)."""
    row_sums = images[:, ::2].astype(np.float32) + images[:, 1::2]
    return np.asarray((row_sums[:, :, ::2] + row_sums[:, :, 1::2]) / 4, np.float32)


def blur_images(images: Floats, sigma: float) -> Floats:
    """Apply a Gaussian filter of `sigma` pixels to `images`, shape (count, side, side)."""
    weights = _make_blur_matrix(sigma, images.shape[-1])
    blurred_rows = images.reshape(-1, len(weights)) @ weights.T
    return np.asarray(weights @ blurred_rows.reshape(images.shape))


@cache
def _make_blur_matrix(sigma: float, side: int) -> Floats:
    positions = np.arange(side, dtype=np.float32)
    weights = np.exp(-0.5 * np.square((positions[:, None] - positions) / sigma))
    # Subnormal numbers would make products with the matrix many times slower.
    weights[weights < 1e-4] = 0
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def make_points(positions: Indices) -> Floats:
    """Return the homogeneous coordinates of a grid of pixels."""
    rows, columns = np.stack(np.meshgrid(positions, positions, indexing="ij")).reshape(2, -1)
    points = np.array([rows / HALF_SIDE - 1, columns / HALF_SIDE - 1, np.ones(len(rows))])
    return points.astype(np.float32)


def sample_images(images: Floats, warps: Floats, points: Floats) -> tuple[Floats, Floats]:
    """Interpolate `images` bilinearly at the warped `points`.

    Args:
        images: Shape (count, 32, 32).
        warps: Affine maps, shape (count, 2, 3).
        points: Homogeneous coordinates, shape (3, point_count).

    Returns:
        The values, and 1 for a point inside its image or 0 for one outside.
    """
    coordinates = (warps @ points + 1) * HALF_SIDE
    clipped = coordinates.clip(0, THUMBNAIL_SIDE - 1.001)
    is_inside = (clipped == coordinates).all(axis=1).astype(np.float32)
    corners = np.floor(clipped)
    row_weights, column_weights = (clipped - corners).swapaxes(0, 1)
    offsets = (corners[:, 0] * THUMBNAIL_SIDE + corners[:, 1]).astype(np.intp)
    offsets += np.arange(len(images))[:, None] * THUMBNAIL_SIDE**2
    pixels = images.ravel()
    top = pixels.take(offsets)
    top += (pixels[1:].take(offsets) - top) * column_weights
    bottom = pixels[THUMBNAIL_SIDE:].take(offsets)
    bottom += (pixels[THUMBNAIL_SIDE + 1 :].take(offsets) - bottom) * column_weights
    return top + (bottom - top) * row_weights, is_inside
