"""Layouts: short vectors that change little when an image is cropped, rotated or recolored.

A layout holds the lowest DCT coefficients of four maps: brightness, its magnitude, and the local
contrast at two scales. It is whitened by the changes that random warps cause in the same data set,
as in linear discriminant analysis. Whitening commutes with `transform_coefficients`.
"""

import numpy as np

from evocell.data.duplicates.transforms import (
    SYMMETRY_COUNT,
    Floats,
    blur_images,
    halve_images,
    make_chunks,
    make_dct_basis,
    make_points,
    sample_images,
    transform_coefficients,
)
from evocell.data.fingerprints import THUMBNAIL_SIDE, Indices, Thumbnails

_SIDE = THUMBNAIL_SIDE // 2
_FREQUENCY_COUNT = 4
_CONTRAST_WEIGHT = 3
_WARP_SAMPLE_SIZE = 256
_MIN_WARP_SCALE = 0.8
_MAX_WARP_RADIANS = 0.25
_MAX_WARP_SHIFT = 0.15
_REGULARIZATION = 0.1


def compute_layouts(thumbnails: Thumbnails) -> Floats:
    """Return the layouts of `thumbnails`, with unit norm and shape (count, map, 4, 4)."""
    features = np.concatenate(
        [_compute_features(thumbnails[chunk]) for chunk in make_chunks(len(thumbnails))]
    )
    sample_indices = np.linspace(0, len(thumbnails) - 1, _WARP_SAMPLE_SIZE).astype(np.intp)
    changes = _compute_features(_warp_randomly(thumbnails[sample_indices]))
    changes = np.concatenate(list_variants(changes - features[sample_indices]))
    variances, axes = np.linalg.eigh(np.cov(changes.T))
    whitening = axes / np.sqrt(variances + _REGULARIZATION * variances.mean() + 1e-6) @ axes.T
    mean = np.mean(list_variants(features.mean(axis=0, keepdims=True)), axis=0)
    layouts = (features.reshape(len(features), -1) - mean) @ whitening.astype(np.float32)
    layouts /= np.linalg.norm(layouts, axis=1, keepdims=True) + 1e-6
    return np.asarray(layouts.reshape(features.shape))


def list_variants(layouts: Floats) -> list[Floats]:
    """Return `layouts` under every symmetry, each flattened to shape (count, dimension)."""
    return [
        transform_coefficients(layouts, symmetry).reshape(len(layouts), -1)
        for symmetry in range(SYMMETRY_COUNT)
    ]


def select_symmetries(layouts: Floats, first: Indices, second: Indices) -> Indices:
    """Return the symmetry that best maps each layout at `second` onto the one at `first`."""
    symmetries = np.empty(len(first), np.intp)
    unit_layout = np.ones((1, *layouts.shape[1:]), np.float32)
    # Symmetries 0 to 3 only change signs, and 4 to 7 change the same signs after transposing.
    signs = np.concatenate(list_variants(unit_layout)[:4]).T
    for chunk in make_chunks(len(first)):
        first_layouts = layouts[first[chunk]]
        second_layouts = layouts[second[chunk]]
        products = np.stack([first_layouts * second_layouts, first_layouts * second_layouts.mT], 1)
        similarities = products.reshape(-1, len(signs)) @ signs
        symmetries[chunk] = similarities.reshape(-1, SYMMETRY_COUNT).argmax(axis=1)
    return symmetries


def _compute_features(thumbnails: Thumbnails | Floats) -> Floats:
    # The window attenuates the borders, which crops and rotations change the most.
    window = np.sin(np.pi * (np.arange(_SIDE, dtype=np.float32) + 0.5) / _SIDE)
    weights = np.square(np.outer(window, window)).ravel()
    weights /= weights.sum()
    pixels = halve_images(thumbnails).reshape(len(thumbnails), -1)
    pixels -= (pixels @ weights)[:, None]
    contrasts = np.sqrt(np.square(pixels) @ weights) + 0.5
    images = pixels.reshape(-1, _SIDE, _SIDE)
    blurred = blur_images(images, 0.6)
    maps = (
        images,
        np.abs(images),
        np.abs(images - blurred),
        np.abs(blurred - blur_images(images, 1.4)),
    )
    basis = make_dct_basis(_FREQUENCY_COUNT, _SIDE) * window
    features = np.stack([basis @ values @ basis.T for values in maps], axis=1)
    features[:, 2:] *= _CONTRAST_WEIGHT
    return np.asarray(features / contrasts[:, None, None, None])


def _warp_randomly(thumbnails: Thumbnails) -> Floats:
    rng = np.random.default_rng(0)
    count = len(thumbnails)
    scales = rng.uniform(_MIN_WARP_SCALE, 1, count)
    angles = rng.uniform(-_MAX_WARP_RADIANS, _MAX_WARP_RADIANS, count)
    row_shifts, column_shifts = rng.uniform(-_MAX_WARP_SHIFT, _MAX_WARP_SHIFT, (2, count))
    cosines = scales * np.cos(angles)
    sines = scales * np.sin(angles)
    warps = np.array([[cosines, sines, row_shifts], [-sines, cosines, column_shifts]], np.float32)
    points = make_points(np.arange(THUMBNAIL_SIDE))
    values, _ = sample_images(thumbnails.astype(np.float32), warps.transpose(2, 0, 1), points)
    return values.reshape(thumbnails.shape)
