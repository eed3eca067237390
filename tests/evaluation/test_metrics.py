import numpy as np
import pytest
from sklearn import metrics

from evocell.evaluation.metrics import compute_chance_score, compute_scores, select_default_metric


def test_scores_match_scikit_learn():
    # Class 4 is predicted but has no images, and class 5 has neither.
    labels, predicted = np.random.default_rng(0).integers((4, 5), size=(200, 2)).T
    scores = compute_scores(labels, predicted, tuple("abcdef"))
    mean_recall = metrics.recall_score(labels, predicted, labels=range(4), average="macro")
    assert scores.balanced_accuracy == pytest.approx(mean_recall)
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(labels, predicted))
    assert scores.f1 == pytest.approx(metrics.f1_score(labels, predicted, average="macro"))
    assert scores.confusion == metrics.confusion_matrix(labels, predicted, labels=range(6)).tolist()


@pytest.mark.parametrize(("metric", "expected"), [("accuracy", 0.75), ("balanced", 0.5)])
def test_chance_score_is_that_of_the_majority_class(metric, expected):
    assert compute_chance_score(np.array([0, 1, 1, 1]), metric) == expected


@pytest.mark.parametrize(
    ("class_sizes", "expected"), [((10, 19), "accuracy"), ((10, 20), "balanced")]
)
def test_default_metric_is_balanced_from_a_ratio_of_two(class_sizes, expected):
    assert select_default_metric(np.repeat([0, 1], class_sizes)) == expected
