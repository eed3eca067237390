"""Dimensionality reduction of a teacher's outputs."""

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA

_MAX_SAMPLE_SIZE = 8_192
# Components below this fraction of the largest variance are rounding noise.
_MIN_RELATIVE_VARIANCE = 1e-8


class HalfWhitenedPCA:
    """A projection onto the principal components of the last axis of `outputs`.

    Each component is divided by the square root of its standard deviation, which is halfway to
    whitening, so that weak components contribute to the loss. The result has a mean square of 1.

    Args:
        outputs: The data to fit, shape (..., feature_count).
        max_component_count: The maximum number of components to keep.
    """

    def __init__(self, outputs: NDArray[np.float32], max_component_count: int) -> None:
        vectors = outputs.reshape(-1, outputs.shape[-1])
        sample = vectors[np.random.default_rng(0).permutation(len(vectors))[:_MAX_SAMPLE_SIZE]]
        self._mean = sample.mean(axis=0)
        # float32 is too imprecise for the variance threshold.
        pca = PCA(svd_solver="covariance_eigh").fit(sample.astype(np.float64))
        variances = pca.explained_variance_[:max_component_count]
        deviations = np.sqrt(variances[variances > _MIN_RELATIVE_VARIANCE * variances[0]])
        scales = np.sqrt(deviations * deviations.mean())
        self._projection = (pca.components_[: len(scales)].T / scales).astype(np.float32)

    def transform(self, outputs: NDArray[np.float32]) -> NDArray[np.float32]:
        """Project `outputs` from shape (..., feature_count) to (..., component_count)."""
        return np.asarray((outputs - self._mean) @ self._projection)
