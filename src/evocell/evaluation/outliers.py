"""Outlier scores from each image's distance to its nearest neighbors."""

import numpy as np
from numpy.typing import NDArray

# Normal distances would exceed this for 0.1% of the images. Real ones have longer tails.
OUTLIER_THRESHOLD = 3.0
# Converts a median absolute deviation to the standard deviation of a normal distribution.
_MAD_TO_STD = 1.4826
# Relative to the median. In a set of nearly identical images, small differences are no outliers.
_MIN_RELATIVE_STD = 0.02


def compute_outlier_scores(distances: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return how many robust standard deviations each of `distances` lies above their median.

    An infinite distance, of an image without neighbors in other groups, has a score of 0.
    """
    is_finite = np.isfinite(distances)
    scores = np.zeros(len(distances))
    if is_finite.any():
        median = np.median(distances[is_finite])
        deviations = distances[is_finite] - median
        std = max(_MAD_TO_STD * np.median(np.abs(deviations)), _MIN_RELATIVE_STD * median)
        scores[is_finite] = deviations / (std + 1e-12)
    return scores
