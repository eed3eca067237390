"""What `predict` returns for each image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isnan
from numbers import Integral

import numpy as np
from numpy.typing import NDArray

from evocell.core.errors import UsageError
from evocell.evaluation.novelty import NOVELTY_THRESHOLD
from evocell.evaluation.operating_point import get_confidences


@dataclass(frozen=True, slots=True)
class ClassProbability:
    """One entry of `Prediction.top_k`.

    Attributes:
        label: The class name.
        probability: Its calibrated probability.
    """

    label: str
    probability: float


@dataclass(frozen=True, slots=True)
class Prediction:
    """The predicted class of one image.

    Attributes:
        path: The image file, or None for an image in memory.
        label: The name of the most probable class, or None if the image cannot be used.
        probability: The calibrated probability of `label`, or None if there is no label.
        top_k: The most probable classes, in descending order; empty if there is no label.
        novelty_score: About 0 for a typical image, and higher for an unusual one. None if there
            is no label, or the model has no novelty score.
        is_unknown: Whether `novelty_score` exceeds 1, so that the image probably belongs to none
            of the classes. None if that is None.
        needs_review: Whether to leave the image to a person, to meet `min_precision`. None
            without `min_precision`.
    """

    path: str | None
    label: str | None
    probability: float | None
    top_k: tuple[ClassProbability, ...] = ()
    novelty_score: float | None = None
    is_unknown: bool | None = None
    needs_review: bool | None = None


def check_top_k(top_k: object) -> None:
    """Raise `UsageError` unless `top_k` is a positive integer."""
    if not isinstance(top_k, Integral) or int(top_k) < 1:
        raise UsageError(f"top_k (--top-k) is {top_k!r}; use an integer of at least 1.")


def create_predictions(
    paths: Sequence[str | None],
    probabilities: NDArray[np.float64],
    novelty_scores: NDArray[np.float32],
    *,
    classes: Sequence[str],
    top_k: int,
    threshold: float | None,
) -> Iterator[Prediction]:
    """Yield a prediction for each of `paths`.

    Args:
        paths: The image files.
        probabilities: Shape (image_count, class_count); NaN for an image that cannot be used.
        novelty_scores: Shape (image_count,); NaN for none.
        classes: The class names.
        top_k: The number of classes to list, if there are as many.
        threshold: The lowest confidence that needs no review, or None to mark nothing.
    """
    is_unknown = novelty_scores > NOVELTY_THRESHOLD
    confidences = get_confidences(probabilities.max(axis=1), is_unknown)
    rankings = np.argsort(-probabilities, axis=1, kind="stable")[:, :top_k]
    for index, path in enumerate(paths):
        # The negated comparison also holds for NaN.
        needs_review = None if threshold is None else not confidences[index] >= threshold
        if isnan(confidences[index]):
            yield Prediction(path, label=None, probability=None, needs_review=needs_review)
            continue
        entries = tuple(
            ClassProbability(classes[class_index], float(probabilities[index, class_index]))
            for class_index in rankings[index]
        )
        has_score = not isnan(novelty_scores[index])
        yield Prediction(
            path,
            label=entries[0].label,
            probability=entries[0].probability,
            top_k=entries,
            novelty_score=float(novelty_scores[index]) if has_score else None,
            is_unknown=bool(is_unknown[index]) if has_score else None,
            needs_review=needs_review,
        )
