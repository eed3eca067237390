"""Classification metrics: overall and by class, the confusion matrix and calibration error."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evocell.core.types import Metric, ValidationScores
from evocell.evaluation.comparison import Comparison
from evocell.evaluation.novelty import NOVELTY_THRESHOLD

# A data set is imbalanced if its largest class has this many times the images of its smallest.
_IMBALANCE_RATIO = 2
# For logits whose standard deviation is 1.
_INVERSE_TEMPERATURES = np.geomspace(0.1, 12, 22, dtype=np.float32)
_CALIBRATION_BIN_COUNT = 10


@dataclass(frozen=True)
class ClassScores:
    """The scores of one class.

    Attributes:
        label: The class name.
        precision: The fraction of its predictions that are correct; None without predictions.
        recall: The fraction of its images that are classified correctly; None without images.
        images: The number of its images.
    """

    label: str
    precision: float | None
    recall: float | None
    images: int


@dataclass(frozen=True, kw_only=True)
class OperatingPoint:
    """The result of leaving uncertain predictions and unknown images for review.

    Attributes:
        min_precision: The requested precision.
        threshold: The lowest probability that `predict` accepts; None if it accepts nothing.
        coverage: The fraction of the scored images whose prediction is accepted.
        precision: The fraction of the accepted predictions that are correct; None without any.
    """

    min_precision: float
    threshold: float | None
    coverage: float
    precision: float | None


@dataclass(frozen=True)
class Scores:
    """A model's scores on a set of labeled images. Each score is from 0 to 1.

    Attributes:
        accuracy: The fraction of images that were classified correctly.
        balanced_accuracy: The mean recall of the classes that have images.
        f1: The macro F1 score: the mean F1 of the classes that have images or predictions.
        confusion: `confusion[i][j]` is the number of images of class i predicted as class j.
        classes: The class names, in the order of `confusion`.
        images: The number of images that were scored.
        left_out: The number of images that were excluded to prevent data leakage, because they
            are in the model's training or validation set.
        notes: Warnings about the data.
        by_class: The precision and recall of each class.
        calibration_error: The expected calibration error, in 10 bins of equal size.
        unknown_count: The number of scored images that the model marks as unknown; None for a
            model without a novelty score.
        operating_point: Set by `evaluate` with `min_precision`.
        comparison: Set by `evaluate` with `compare`.
    """

    accuracy: float
    balanced_accuracy: float
    f1: float
    confusion: list[list[int]] = field(repr=False)
    classes: tuple[str, ...] = field(repr=False)
    images: int
    left_out: int = 0
    notes: tuple[str, ...] = ()
    by_class: tuple[ClassScores, ...] = field(default=(), repr=False)
    # Its rounding errors depend on the order of the images.
    calibration_error: float | None = field(default=None, compare=False)
    unknown_count: int | None = None
    operating_point: OperatingPoint | None = None
    comparison: Comparison | None = None


class Predictions(NamedTuple):
    """A model's output on labeled images. Each array has shape (image_count,).

    Attributes:
        labels: The true class indices; -1 for a class that the model lacks.
        predicted_labels: The predicted class indices.
        probabilities: The calibrated probability of each predicted class.
        novelty_scores: NaN for a model without a novelty score.
    """

    labels: NDArray[np.int64]
    predicted_labels: NDArray[np.int64]
    probabilities: NDArray[np.float64]
    novelty_scores: NDArray[np.float32]

    @property
    def is_correct(self) -> NDArray[np.bool_]:
        return np.equal(self.labels, self.predicted_labels)

    @property
    def is_unknown(self) -> NDArray[np.bool_]:
        return self.novelty_scores > NOVELTY_THRESHOLD

    @classmethod
    def concatenate(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, positions: NDArray[np.intp] | NDArray[np.bool_]) -> Self:
        """Return the predictions at `positions`, which are indices or a mask."""
        return type(self)(*(array[positions] for array in self._asdict().values()))

    def compute_scores(self, classes: tuple[str, ...]) -> Scores:
        """Compute all metrics; `classes` names the class indices. No label may be -1."""
        has_novelty_scores = not np.isnan(self.novelty_scores).all()
        return replace(
            compute_scores(self.labels, self.predicted_labels, classes),
            calibration_error=compute_calibration_error(self.probabilities, self.is_correct),
            unknown_count=int(self.is_unknown.sum()) if has_novelty_scores else None,
        )


class SmoothScores(NamedTuple):
    """`ValidationScores`, and the mean calibrated probability of the true class.

    The `expected_score` depends on every margin, so it ranks networks with much less noise.
    """

    accuracy: float
    score: float
    expected_score: float


def compute_smooth_scores(
    labels: NDArray[np.int64], logits: NDArray[np.float32], metric: Metric
) -> SmoothScores:
    """Score `logits`, shape (image_count, class_count), at the temperature that fits them best."""
    margins = logits - logits.max(axis=1, keepdims=True)
    margins /= logits.std(axis=1).mean() + 1e-12
    true_margins = margins[np.arange(len(labels)), labels]
    log_probabilities = np.stack(
        [
            scale * true_margins - np.log(np.exp(scale * margins).sum(axis=1))
            for scale in _INVERSE_TEMPERATURES
        ]
    )
    weights = None if metric == "accuracy" else 1 / np.bincount(labels)[labels]
    losses = -np.average(log_probabilities, axis=1, weights=weights)
    scores = np.average(np.exp(log_probabilities), axis=1, weights=weights)
    # Interpolating to where the loss has no slope keeps the grid from adding noise.
    slopes = np.maximum.accumulate(np.gradient(losses))
    expected_score = float(np.interp(0, slopes, scores))
    accuracy, score = compute_validation_scores(labels, logits.argmax(axis=1), metric)
    return SmoothScores(accuracy, score, expected_score)


def compute_scores(
    labels: NDArray[np.int64], predicted_labels: NDArray[np.int64], classes: tuple[str, ...]
) -> Scores:
    """Compute all metrics and the confusion matrix from indices into `classes`."""
    class_count = len(classes)
    pair_counts = np.bincount(labels * class_count + predicted_labels, minlength=class_count**2)
    confusion = pair_counts.reshape(class_count, class_count)
    metrics = _compute_metrics(labels, predicted_labels)
    return Scores(
        accuracy=metrics["accuracy"],
        balanced_accuracy=metrics["balanced"],
        f1=metrics["f1"],
        confusion=confusion.tolist(),
        classes=classes,
        images=len(labels),
        by_class=_compute_class_scores(confusion, classes),
    )


def compute_calibration_error(
    probabilities: NDArray[np.float64], is_correct: NDArray[np.bool_]
) -> float:
    """Return the mean gap between probability and accuracy, over bins of equal image count."""
    gaps = (probabilities - is_correct)[np.argsort(probabilities, kind="stable")]
    bins = np.array_split(gaps, _CALIBRATION_BIN_COUNT)
    return float(sum(abs(bin_gaps.sum()) for bin_gaps in bins) / len(gaps))


def compute_validation_scores(
    labels: NDArray[np.int64], predicted_labels: NDArray[np.int64], metric: Metric
) -> ValidationScores:
    """Compute the accuracy and the value of `metric`."""
    metrics = _compute_metrics(labels, predicted_labels)
    return ValidationScores(metrics["accuracy"], metrics[metric])


def compute_chance_score(labels: NDArray[np.int64], metric: Metric) -> float:
    """Compute `metric` for a classifier that always predicts the majority class of `labels`."""
    majority_labels = np.full_like(labels, np.bincount(labels).argmax())
    return _compute_metrics(labels, majority_labels)[metric]


def select_default_metric(labels: NDArray[np.int64]) -> Metric:
    """Return "balanced" if the classes of `labels` are imbalanced, and "accuracy" otherwise."""
    _, class_sizes = np.unique(labels, return_counts=True)
    return "balanced" if class_sizes.max() >= _IMBALANCE_RATIO * class_sizes.min() else "accuracy"


def _compute_class_scores(
    confusion: NDArray[np.int64], classes: tuple[str, ...]
) -> tuple[ClassScores, ...]:
    counts = np.column_stack([confusion.diagonal(), confusion.sum(axis=0), confusion.sum(axis=1)])
    return tuple(
        ClassScores(
            label=name,
            precision=correct_count / prediction_count if prediction_count else None,
            recall=correct_count / image_count if image_count else None,
            images=image_count,
        )
        for name, (correct_count, prediction_count, image_count) in zip(
            classes, counts.tolist(), strict=True
        )
    )


def _compute_metrics(
    labels: NDArray[np.int64], predicted_labels: NDArray[np.int64]
) -> dict[Metric, float]:
    """Compute each metric. A class whose recall or F1 would be 0/0 is excluded from that mean."""
    class_count = max(labels.max(), predicted_labels.max()) + 1
    true_positives = np.bincount(labels[labels == predicted_labels], minlength=class_count)
    support = np.bincount(labels, minlength=class_count)
    f1_denominators = support + np.bincount(predicted_labels, minlength=class_count)
    has_recall = support > 0
    has_f1 = f1_denominators > 0
    return {
        "accuracy": float(true_positives.sum() / len(labels)),
        "balanced": float((true_positives[has_recall] / support[has_recall]).mean()),
        "f1": float((2 * true_positives[has_f1] / f1_denominators[has_f1]).mean()),
    }
