"""A model's score with its confidence interval and its chance level."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from evocell.core.types import Metric
from evocell.evaluation.metrics import compute_chance_score
from evocell.inference.model import Model
from evocell.inference.seen_images import read_seen_arrays
from evocell.reporting.statistics import compute_effective_sample_size, compute_wilson_interval
from evocell.storage.run_metadata import DatasetSummary

type HeldOutSplit = Literal["valid", "test"]


class ScoreEstimate(NamedTuple):
    """The `value` of `metric` on `image_count` images of `split`, with its 95% interval.

    Attributes:
        majority_score: The score of always predicting the most frequent class, or None if the
            class counts are unknown.
    """

    split: HeldOutSplit
    metric: Metric
    value: float
    lower_bound: float
    upper_bound: float
    image_count: int
    majority_score: float | None


def estimate_score(
    value: float,
    metric: Metric,
    split: HeldOutSplit,
    *,
    class_counts: Sequence[int],
    image_count: int | None = None,
) -> ScoreEstimate:
    """Add the interval and the chance level to the score `value`.

    Args:
        value: The value of `metric`.
        metric: Any but accuracy is a mean over classes.
        split: The split that was scored.
        class_counts: Its number of images of each class.
        image_count: The number of scored images, if they are a sample of the split.
    """
    total_count = sum(class_counts)
    image_count = image_count or total_count
    sample_size: float = image_count
    if metric != "accuracy":
        sample_size = compute_effective_sample_size(class_counts) * image_count / total_count
    labels = np.repeat(np.arange(len(class_counts)), class_counts)
    interval = compute_wilson_interval(value, sample_size)
    majority_score = compute_chance_score(labels, metric)
    return ScoreEstimate(split, metric, value, *interval, image_count, majority_score)


def estimate_stored_score(
    model: Model, dataset: DatasetSummary | None, split: HeldOutSplit | None = None
) -> ScoreEstimate:
    """Return the score that `model` has recorded.

    Args:
        model: A trained model.
        dataset: The summary of the run that it belongs to, if any.
        split: By default, the test split, or the validation split of an untested model.
    """
    metadata = model.metadata
    split = split or ("valid" if model.test_score is None else "test")
    if split == "test":
        score, accuracy = model.test_score or 0, model.test_accuracy or 0
        image_count, class_counts = metadata.test_images, metadata.test_class_counts
    else:
        score, accuracy = model.valid_score, model.valid_accuracy
        image_count, class_counts = metadata.valid_images, None
    if dataset:
        class_counts = dataset.class_counts[split]
    if class_counts:
        return estimate_score(
            score, model.metric, split, class_counts=class_counts, image_count=image_count
        )
    # Only the interval of plain accuracy is independent of the class counts.
    image_count = image_count or len(read_seen_arrays(model.path)[1])
    interval = compute_wilson_interval(accuracy, image_count)
    return ScoreEstimate(split, "accuracy", accuracy, *interval, image_count, None)
