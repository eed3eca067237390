"""How much two shots of the same scene differ, where nothing in the scene has changed."""

import numpy as np

from evocell.data.duplicates.transforms import Floats, halve_images, make_chunks, select_largest
from evocell.data.fingerprints import Thumbnails

# An image is compared with the neighbor of this rank, because the nearer ones may be its copies.
_NEIGHBOR_RANK = 8
_MIN_SAMPLED_NEIGHBOR_RANK = 2
_MAX_SAMPLE_SIZE = 2_000
_MAX_ESTIMATE_RATIO = 3
_BLOCK_SIDE = 4
_MEDIAN_TO_STANDARD_DEVIATION = 1.4826


def estimate_scene_noise(thumbnails: Thumbnails) -> Floats:
    """Return the standard deviation of every image's difference from a similar one, per pixel.

    The estimate ignores changes of exposure and local changes, such as a defect. It is the sensor
    noise for a fixed camera, and about the contrast for an image that resembles no other.
    """
    image_count = len(thumbnails)
    if image_count <= _NEIGHBOR_RANK:
        return np.full(image_count, np.inf, np.float32)
    chunks = make_chunks(image_count)
    blocks = np.concatenate([halve_images(halve_images(thumbnails[chunk])) for chunk in chunks])
    blocks = blocks.reshape(image_count, -1)
    directions = blocks - blocks.mean(axis=1, keepdims=True)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True) + 1e-6

    step = -(-image_count // _MAX_SAMPLE_SIZE)
    rank = max(_NEIGHBOR_RANK // step, _MIN_SAMPLED_NEIGHBOR_RANK)
    sample_directions = np.ascontiguousarray(directions[::step].T)
    deviations = np.empty(image_count, np.float32)
    neighbors = np.empty((image_count, rank + 1), np.intp)
    for chunk in chunks:
        positions, _ = select_largest(directions[chunk] @ sample_directions, rank + 1)
        neighbors[chunk] = positions * step
        deviations[chunk] = _estimate_deviations(blocks[chunk], blocks[neighbors[chunk, -1]])

    # One estimate is imprecise, so the median of the neighbors' replaces it if the two agree.
    medians = np.median(deviations[neighbors], axis=1)
    is_consistent = deviations < _MAX_ESTIMATE_RATIO * medians
    is_consistent &= medians < _MAX_ESTIMATE_RATIO * deviations
    # The mean of a block has 1 / _BLOCK_SIDE of the noise of its pixels.
    return np.where(is_consistent, medians, deviations) * _BLOCK_SIDE


def _estimate_deviations(first: Floats, second: Floats) -> Floats:
    """Return the robust standard deviation of every row of `first` from a line in `second`."""
    # Equal blocks are blank background, which has no noise to measure.
    is_informative = first != second
    is_informative[~is_informative.any(axis=1)] = True
    is_inlier = is_informative
    for _ in range(3):
        weights = is_inlier / is_inlier.sum(axis=1, keepdims=True, dtype=np.float32)
        first_centered = first - np.vecdot(first, weights)[:, None]
        second_centered = second - np.vecdot(second, weights)[:, None]
        variances = np.vecdot(second_centered**2, weights) + 1e-6
        gains = np.vecdot(first_centered * second_centered, weights) / variances
        errors = np.abs(first_centered - gains[:, None] * second_centered)
        sorted_errors = np.sort(np.where(is_informative, errors, np.inf), axis=1)
        medians = sorted_errors[np.arange(len(errors)), is_informative.sum(axis=1) // 2]
        deviations = _MEDIAN_TO_STANDARD_DEVIATION * medians
        is_inlier = is_informative & (errors <= 2.5 * deviations[:, None])
    return np.asarray(deviations, np.float32)
