"""A score for images that belong to none of a model's classes.

It is the larger of two standardized statistics, plus half of the other if that is positive.
Each detects what the other misses, so neither may cancel the other:

- The Mahalanobis distance of the L2-normalized embedding from the
  validation images. It detects unrelated images, to which small networks give high probabilities.
- The mean logit less the largest one. It detects new classes of the same kind of image.
"""

from dataclasses import dataclass, replace
from math import ceil, log, sqrt
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

# An image with a higher score is unknown.
NOVELTY_THRESHOLD = 1.0
# The weight of the smaller statistic.
SECONDARY_WEIGHT = 0.5

# At least this fraction of held-out images is within the threshold, with this confidence.
_PASS_RATE = 0.95
_CONFIDENCE = 0.9
# With fewer images, even the highest score among them is too low a threshold for that.
MIN_RELIABLE_IMAGE_COUNT = ceil(log(1 - _CONFIDENCE) / log(_PASS_RATE))
_MIN_IMAGE_COUNT = 3
# The covariance is estimated from this many images, which bounds the time and the file size.
_MAX_REFERENCE_COUNT = 512
# Added to the covariance's diagonal, relative to the mean variance.
_SHRINKAGE = 0.3
# The statistics are standardized by the interval between these quantiles.
_STANDARDIZATION_QUANTILES = (0.5, 0.9)
_MIN_SCALE = 1e-6
_MIN_NORM = 1e-12


@dataclass(frozen=True)
class NoveltyDetector:
    """Scores images so that a typical one has about 0, and an unknown one more than 1.

    Attributes:
        mean: The mean normalized embedding, shape (feature_count,).
        projection: Shape (rank, feature_count). For a residual r from `mean`, the squared
            Mahalanobis distance is proportional to |r|^2 - |projection r|^2.
        offsets: Subtracted from the two statistics, shape (2,).
        scales: Their divisors, shape (2,).
    """

    mean: NDArray[np.float32]
    projection: NDArray[np.float32]
    offsets: NDArray[np.float32]
    scales: NDArray[np.float32]

    def compute_scores(
        self, logits: NDArray[np.float32], embeddings: NDArray[np.float32]
    ) -> NDArray[np.float32]:
        """Return the score of each row of `logits` and `embeddings`, shape (image_count,)."""
        residuals = _normalize_rows(embeddings) - self.mean
        return self._combine_statistics(
            _stack_statistics(_compute_squared_distances(residuals, self.projection), logits)
        )

    def _combine_statistics(self, statistics: NDArray[np.float64]) -> NDArray[np.float32]:
        smaller, larger = np.sort((statistics - self.offsets) / self.scales, axis=1).T
        return np.asarray(larger + SECONDARY_WEIGHT * np.maximum(smaller, 0), np.float32)


def fit_novelty_detector(
    logits: NDArray[np.float32], embeddings: NDArray[np.float32]
) -> NoveltyDetector | None:
    """Fit the score and its threshold on held-out images; return None if there are too few.

    Args:
        logits: Shape (image_count, class_count), for images in random order.
        embeddings: Shape (image_count, feature_count).
    """
    image_count = len(logits)
    if image_count < _MIN_IMAGE_COUNT:
        return None
    features = _normalize_rows(embeddings)
    reference_count = min(image_count, _MAX_REFERENCE_COUNT)
    mean = features[:reference_count].mean(axis=0)
    residuals = features - mean
    projection, ridge = _fit_projection(residuals[:reference_count])

    squared_distances = _compute_squared_distances(residuals, projection)
    # The reference images get their leave-one-out distances, by the Sherman-Morrison formula.
    factor = reference_count / (reference_count - 1)
    in_sample = squared_distances[:reference_count]
    squared_distances[:reference_count] = factor**2 * in_sample / (1 - factor * in_sample / ridge)

    statistics = _stack_statistics(squared_distances, logits)
    offsets, upper_quantiles = np.quantile(statistics, _STANDARDIZATION_QUANTILES, axis=0)
    scales = np.maximum(upper_quantiles - offsets, _MIN_SCALE)
    arrays = (mean, projection, offsets, scales)
    detector = NoveltyDetector(*(array.astype(np.float32) for array in arrays))
    threshold = np.sort(detector._combine_statistics(statistics))[_get_threshold_index(image_count)]
    return replace(detector, scales=detector.scales * max(threshold, np.float32(1)))


def _fit_projection(residuals: NDArray[np.float64]) -> tuple[NDArray[np.float64], float]:
    """Return P and the ridge r for which inv(R'R + r I) = (I - P'P) / r, where R is `residuals`."""
    image_count, feature_count = residuals.shape
    ridge = _SHRINKAGE * float(np.square(residuals).sum()) / feature_count + _MIN_NORM
    if image_count > feature_count:
        residuals = np.linalg.qr(residuals, mode="r")  # It has the same R'R, with fewer rows.
    kernel = residuals @ residuals.T + ridge * np.eye(len(residuals))
    return np.asarray(np.linalg.solve(np.linalg.cholesky(kernel), residuals)), ridge


def _get_threshold_index(image_count: int) -> int:
    """Return the order statistic that is a tolerance bound, by the normal approximation."""
    deviation = sqrt(image_count * _PASS_RATE * (1 - _PASS_RATE))
    rank = ceil(NormalDist(image_count * _PASS_RATE, deviation).inv_cdf(_CONFIDENCE))
    return min(rank, image_count - 1)


def _normalize_rows(embeddings: NDArray[np.float32]) -> NDArray[np.float64]:
    values = embeddings.astype(np.float64)
    return np.asarray(values / (np.linalg.norm(values, axis=1, keepdims=True) + _MIN_NORM))


def _compute_squared_distances(
    residuals: NDArray[np.float64], projection: NDArray[np.floating]
) -> NDArray[np.float64]:
    explained = np.square(residuals.astype(projection.dtype) @ projection.T).sum(axis=1)
    return np.asarray(np.maximum(np.square(residuals).sum(axis=1) - explained, 0))


def _stack_statistics(
    squared_distances: NDArray[np.float64], logits: NDArray[np.float32]
) -> NDArray[np.float64]:
    return np.column_stack([np.sqrt(squared_distances), logits.mean(axis=1) - logits.max(axis=1)])
