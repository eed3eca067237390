"""Selective classification: the probability above which predictions meet a minimum precision."""

from dataclasses import dataclass
from math import ceil, inf, log
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from evocell.core.errors import UsageError

# At 95%, a new sample of equal size would miss the precision in about one case out of ten.
CONFIDENCE_LEVEL = 0.99


class PrecisionWarning(UserWarning):
    """No threshold ensures the requested precision, so every prediction needs review."""


@dataclass(frozen=True)
class PrecisionCurve:
    """Precision against coverage. The arrays have one entry per threshold, in descending order.

    Attributes:
        thresholds: A prediction is accepted if it has at least this probability, and its image is
            not unknown.
        accepted_counts: The number of accepted predictions.
        correct_counts: The number of those that are correct.
        image_count: The number of all predictions.
    """

    thresholds: NDArray[np.float64]
    accepted_counts: NDArray[np.int64]
    correct_counts: NDArray[np.int64]
    image_count: int

    @property
    def coverages(self) -> NDArray[np.float64]:
        """The fraction of the predictions that each threshold accepts."""
        return self.accepted_counts / self.image_count

    @property
    def precisions(self) -> NDArray[np.float64]:
        """The fraction of the accepted predictions that are correct."""
        return self.correct_counts / self.accepted_counts

    @property
    def lower_bounds(self) -> NDArray[np.float64]:
        """The one-sided 99% Clopper-Pearson bound of each precision."""
        from scipy.special import betaincinv  # Slow to import, and rarely needed to predict.

        error_counts = self.accepted_counts - self.correct_counts
        bounds = betaincinv(self.correct_counts, error_counts + 1, 1 - CONFIDENCE_LEVEL)
        return np.asarray(np.where(self.correct_counts > 0, bounds, 0.0))

    def select_threshold(self, min_precision: float) -> float:
        """Return the lowest threshold whose lower bound is `min_precision`, or else infinity."""
        return float(self.thresholds[self.lower_bounds >= min_precision].min(initial=inf))


def compute_precision_curve(
    confidences: NDArray[np.float64], is_correct: NDArray[np.bool_]
) -> PrecisionCurve:
    """Return the curve of predictions with the `confidences` that `get_confidences` returns."""
    order = np.argsort(-confidences)
    sorted_confidences = confidences[order]
    # Equal confidences are accepted together, and those of 0 never are.
    last_indices = np.flatnonzero(np.diff(sorted_confidences, append=0))
    return PrecisionCurve(
        thresholds=sorted_confidences[last_indices],
        accepted_counts=last_indices + 1,
        correct_counts=np.cumsum(is_correct[order])[last_indices],
        image_count=len(confidences),
    )


def get_confidences(
    probabilities: NDArray[np.floating], is_unknown: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """Return `probabilities`, with 0 for unknown images so that no threshold accepts them."""
    return np.where(is_unknown, 0.0, probabilities).astype(np.float64)


def check_min_precision(min_precision: object) -> None:
    """Raise `UsageError` unless `min_precision` is None or between 0 and 1, exclusive."""
    if min_precision is not None and not (
        isinstance(min_precision, Real) and 0 < float(min_precision) < 1
    ):
        raise UsageError(
            f"min_precision (--min-precision) is {min_precision!r}; use a fraction above 0 and "
            "below 1, such as 0.99."
        )


def describe_unattainable_precision(curve: PrecisionCurve, min_precision: float) -> str:
    """Explain why `curve` has no threshold for `min_precision`."""
    required_count = ceil(log(1 - CONFIDENCE_LEVEL) / log(min_precision))
    if curve.image_count < required_count:
        cause = f"are too few, since that takes at least {required_count:,} without an error"
    else:
        cause = "are too few, or have too many errors, to establish it"
    supported_precision = int(1000 * curve.lower_bounds.max(initial=0)) / 1000
    return (
        f"Every prediction needs review for min_precision={min_precision:g} (--min-precision): "
        f"the model's {curve.image_count:,} test images {cause}. They support at most "
        f"{supported_precision:g}; lower it, or train with more images."
    )
