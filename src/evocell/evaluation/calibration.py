"""Temperature scaling (Guo et al., 2017), which makes probabilities match the accuracy."""

import numpy as np
from numpy.typing import NDArray

_TEMPERATURE_RANGE = (0.05, 20.0)


def compute_probabilities(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    """Return the softmax of each row, in float64 so that values near 1 keep their order."""
    weights = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))


def fit_temperature(logits: NDArray[np.float32], labels: NDArray[np.int64]) -> float:
    """Return the divisor of `logits` that minimizes the cross-entropy of `labels`.

    As in Platt scaling, the best incorrect class gets 1 / (image_count + 2) of each target.
    Otherwise, a validation set without errors would drive the temperature to zero.

    Args:
        logits: Of held-out images, shape (image_count, class_count).
        labels: Class indices, shape (image_count,).
    """
    from scipy.optimize import minimize_scalar  # Slow to import, and not needed to predict.

    margins = logits - logits.max(axis=1, keepdims=True)
    is_label = labels[:, None] == np.arange(logits.shape[1])
    incorrect_margin = np.where(is_label, -np.inf, margins).max(axis=1).mean()
    smoothing = 1 / (len(labels) + 2)
    target_margin = (1 - smoothing) * margins[is_label].mean() + smoothing * incorrect_margin

    def compute_loss(log_temperature: float) -> float:
        scale = np.exp(-log_temperature)
        return float(np.log(np.exp(scale * margins).sum(axis=1)).mean() - scale * target_margin)

    result = minimize_scalar(compute_loss, bounds=np.log(_TEMPERATURE_RANGE))
    return round(float(np.exp(result.x)), 4)
