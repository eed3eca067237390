"""The warning for a model whose predictions are no better than chance."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from math import sqrt

import numpy as np
from numpy.typing import ArrayLike

from evocell.core.errors import PACKAGE_PREFIX, ChanceLevelWarning

# The true label, the predicted label and the image count.
type ConfusionCell = tuple[int, int, int]

# The standard normal quantile of a one-sided test at the 2.5% level.
_CRITICAL_Z_SCORE = 1.96
_CONTINUITY_CORRECTION = 0.5

TRAINING_CAUSES = (
    "labels that do not match the images (check them with evocell inspect), too few images, "
    "too short a time (--time), or details that are lost at this size (--size)"
)
EVALUATION_CAUSES = (
    "labels that do not match the images (check them with evocell inspect), images that differ "
    "from the training images in orientation, intensity or source, or an undertrained model"
)


def iterate_confusion_cells(confusion: Sequence[Sequence[int]]) -> Iterator[ConfusionCell]:
    """Yield the nonzero cells of the dense matrix `confusion`."""
    for label, row in enumerate(confusion):
        for predicted_label in compress(range(len(row)), row):
            yield label, predicted_label, row[predicted_label]


def warn_if_chance_level(cells: Iterable[ConfusionCell], *, class_count: int, causes: str) -> None:
    """Issue a `ChanceLevelWarning` unless the accuracy is significantly above chance.

    A model without errors gets no warning, even on too few images for significance.

    Args:
        cells: The nonzero cells of the confusion matrix.
        class_count: The number of classes of the model.
        causes: The likely causes, which complete the message.
    """
    label_counts = [0] * class_count
    prediction_counts = [0] * class_count
    correct_count = 0
    for label, predicted_label, count in cells:
        label_counts[label] += count
        prediction_counts[predicted_label] += count
        if label == predicted_label:
            correct_count += count
    image_count = sum(label_counts)
    if correct_count == image_count:
        return
    mean, variance = compute_chance_moments(label_counts, prediction_counts)
    if correct_count - _CONTINUITY_CORRECTION > mean + _CRITICAL_Z_SCORE * sqrt(variance):
        return
    message = (
        f"The accuracy of {correct_count / image_count:.1%} on {image_count:,} images is no better "
        f"than chance ({mean / image_count:.1%}), allowing for sampling noise. Likely causes: "
        f"{causes}."
    )
    warnings.warn(message, ChanceLevelWarning, skip_file_prefixes=(PACKAGE_PREFIX,))


def compute_chance_moments(
    label_counts: ArrayLike, prediction_counts: ArrayLike
) -> tuple[float, float]:
    """Return the mean and variance of the number of correct predictions at chance level.

    Chance is a random permutation of the predictions, so always predicting the majority class is
    chance at any class imbalance. For label counts r, prediction counts c and n images, the mean
    is m = sum(r c) / n, and the variance is (n m + m^2 - sum(r c (r + c)) / n) / (n - 1).
    If all images have one label, permuting changes nothing, and chance is a uniform guess.

    Args:
        label_counts: The number of images of each class, shape (class_count,).
        prediction_counts: The number of predictions of each class, shape (class_count,).
    """
    rows = np.asarray(label_counts, np.float64)
    columns = np.asarray(prediction_counts, np.float64)
    image_count = float(rows.sum())
    if np.count_nonzero(rows) == 1:
        probability = 1 / len(rows)
        return image_count * probability, image_count * probability * (1 - probability)
    products = rows * columns
    mean = float(products.sum()) / image_count
    cubic_term = float(products @ (rows + columns)) / image_count
    variance = (image_count * mean + mean**2 - cubic_term) / (image_count - 1)
    # Rounding can make a variance of zero negative.
    return mean, max(0.0, variance)
