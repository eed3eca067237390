"""The paired comparison of two models' accuracies on the same images."""

from dataclasses import dataclass
from math import sqrt
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

# The standard normal quantile of a two-sided 95% interval.
_Z_SCORE = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A model's accuracy beside that of a baseline, on the same images.

    Attributes:
        images: The number of images.
        accuracy: The model's accuracy, from 0 to 1.
        baseline_accuracy: The baseline's accuracy.
        difference: `accuracy - baseline_accuracy`.
        interval: The lower and upper bound of the 95% confidence interval of `difference`.
        win_count: The number of images that only the model classifies correctly.
        loss_count: The number of images that only the baseline classifies correctly.
    """

    images: int
    accuracy: float
    baseline_accuracy: float
    difference: float
    interval: tuple[float, float]
    win_count: int
    loss_count: int

    @property
    def is_significant(self) -> bool:
        """Whether `interval` excludes zero."""
        return self.interval[0] > 0 or self.interval[1] < 0


def compare_accuracies(
    is_correct: NDArray[np.bool_], is_baseline_correct: NDArray[np.bool_]
) -> Comparison:
    """Compare two models from their results on each image, both of shape (image_count,).

    The interval is the Wald interval of paired proportions after adding one win and one loss
    (Bonett and Price, 2012), which keeps its coverage when the models rarely disagree.
    """
    image_count = len(is_correct)
    win_count = int(np.sum(is_correct & ~is_baseline_correct))
    loss_count = int(np.sum(~is_correct & is_baseline_correct))
    win_rate = (win_count + 1) / (image_count + 2)
    loss_rate = (loss_count + 1) / (image_count + 2)
    center = win_rate - loss_rate
    half_width = _Z_SCORE * sqrt((win_rate + loss_rate - center**2) / (image_count + 2))
    return Comparison(
        images=image_count,
        accuracy=float(is_correct.mean()),
        baseline_accuracy=float(is_baseline_correct.mean()),
        difference=(win_count - loss_count) / image_count,
        interval=(max(-1.0, center - half_width), min(1.0, center + half_width)),
        win_count=win_count,
        loss_count=loss_count,
    )


def describe_comparison(comparison: Comparison, baseline_name: str) -> str:
    """Return one sentence with both accuracies, their difference and its interval."""
    lower, upper = comparison.interval
    if comparison.is_significant:
        conclusion = "better" if comparison.difference > 0 else "worse"
    else:
        conclusion = "no significant difference"
    return (
        f"Accuracy {comparison.accuracy:.2%} against {comparison.baseline_accuracy:.2%} for "
        f"{baseline_name}, on the same {comparison.images:,} images: "
        f"{100 * comparison.difference:+.1f} points (95% interval {100 * lower:+.1f} to "
        f"{100 * upper:+.1f}), {conclusion}."
    )
