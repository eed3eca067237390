"""Linear classifiers fitted to a teacher's features."""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression, RidgeCV

# Multiples of the features' mean squared singular value.
_RELATIVE_RIDGE_PENALTIES = np.geomspace(1e-3, 10, 9)
_MAX_LOGIT_COUNT = 5 * 10**6


def select_features(candidates: Sequence[NDArray[np.float32]], labels: NDArray[np.int64]) -> int:
    """Return the index of the first candidate whose probe is within a standard error of the best.

    Args:
        candidates: Features of the same images, in descending order of prior probability.
        labels: Class indices, shape (image_count,).
    """
    indices = [index for index, features in enumerate(candidates) if np.isfinite(features).all()]
    if len(indices) < 2:
        return next(iter(indices), 0)
    errors = np.array([compute_probe_errors(candidates[index], labels) for index in indices])
    differences = errors - errors[errors.mean(axis=1).argmin()]
    standard_errors = differences.std(axis=1) / np.sqrt(len(labels))
    is_acceptable = differences.mean(axis=1) <= standard_errors
    return indices[int(is_acceptable.argmax())]


def compute_probe_errors(
    features: NDArray[np.floating], labels: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return each image's leave-one-out squared error, for the best ridge regression to labels.

    Args:
        features: Shape (image_count, feature_count). Their scale does not affect the result.
        labels: Class indices, shape (image_count,).
    """
    centered = features.astype(np.float64) - features.mean(axis=0, dtype=np.float64)
    targets = (labels[:, None] == np.unique(labels)).astype(np.float64)
    mean_squared_singular_value = np.sum(centered**2) / min(centered.shape)
    penalties = _RELATIVE_RIDGE_PENALTIES * max(mean_squared_singular_value, 1e-12)
    ridge = RidgeCV(alphas=penalties, store_cv_results=True).fit(centered, targets)
    errors = ridge.cv_results_.mean(axis=1)  # Shape (image, penalty).
    return np.asarray(errors[:, errors.mean(axis=0).argmin()])


def compute_soft_targets(
    features: NDArray[np.float32],
    labels: NDArray[np.int64],
    class_count: int,
    is_fitted: NDArray[np.bool_],
) -> NDArray[np.float32] | None:
    """Return the logits of a logistic regression from `features` to `labels`.

    The regression is fitted to the images for which `is_fitted` is true, and applied to all.
    The true class's logit is raised to the maximum of its row, so that a teacher that is
    inaccurate on this data set does not pass on its errors.

    Returns:
        Shape (image_count, class_count), or None if a class has no fitted image or the result
        would exceed 5 million values.
    """
    fit_labels = labels[is_fitted]
    if len(labels) * class_count > _MAX_LOGIT_COUNT or len(np.unique(fit_labels)) < class_count:
        return None
    with warnings.catch_warnings(action="ignore"):  # The fit does not need to converge.
        classifier = LogisticRegression(alpha=10, max_iter=50).fit(features[is_fitted], fit_labels)
    logits = np.log(classifier.predict_proba(features) + 1e-9).astype(np.float32)
    logits[np.arange(len(labels)), labels] = logits.max(axis=1)
    return np.asarray(logits)
