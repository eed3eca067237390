import warnings
from itertools import permutations

import numpy as np
import pytest

from evocell import ChanceLevelWarning
from evocell.evaluation.chance import (
    compute_chance_moments,
    iterate_confusion_cells,
    warn_if_chance_level,
)
from evocell.evaluation.metrics import compute_scores


def count_warnings(confusion):
    cells = iterate_confusion_cells(confusion)
    with warnings.catch_warnings(record=True, action="always", category=ChanceLevelWarning) as log:
        warn_if_chance_level(cells, class_count=len(confusion), causes="none")
    return len(log)


def test_moments_match_all_permutations():
    labels = np.array([0, 0, 0, 0, 1, 1, 2])
    predictions = [0, 0, 1, 1, 1, 2, 2]
    correct_counts = (np.array(list(permutations(predictions))) == labels).sum(axis=1)
    moments = compute_chance_moments(np.bincount(labels), np.bincount(predictions))
    assert moments == pytest.approx((correct_counts.mean(), correct_counts.var()))


@pytest.mark.parametrize(
    ("confusion", "expected_count"),
    [
        pytest.param([[16, 14], [15, 15]], 1, id="52% of 60"),
        pytest.param([[19, 11], [11, 19]], 1, id="63% of 60"),
        pytest.param([[20, 10], [11, 19]], 0, id="65% of 60"),
        pytest.param([[5200, 4800], [4800, 5200]], 0, id="52% of 20,000"),
        pytest.param([[0, 30], [30, 0]], 1, id="swapped labels"),
        pytest.param([[95, 0], [5, 0]], 1, id="always the majority class"),
        pytest.param([[890, 100], [0, 10]], 0, id="finds a rare class with false positives"),
        pytest.param([[1, 0], [0, 1]], 0, id="no errors on two images"),
        pytest.param([[28, 2], [0, 0]], 0, id="93% on one class"),
        pytest.param([[16, 14], [0, 0]], 1, id="53% on one class"),
        pytest.param([[0, 1], [0, 0]], 1, id="one image"),
    ],
)
def test_warning_allows_for_sampling_noise_and_imbalance(confusion, expected_count):
    assert count_warnings(confusion) == expected_count


@pytest.mark.parametrize(("class_count", "image_count"), [(2, 60), (3, 21), (50, 100)])
def test_random_predictions_almost_always_get_the_warning(class_count, image_count):
    rng = np.random.default_rng(0)
    labels = np.arange(image_count) % class_count
    classes = tuple(map(str, range(class_count)))
    warning_counts = [
        count_warnings(compute_scores(labels, predictions, classes).confusion)
        for predictions in rng.integers(class_count, size=(300, image_count))
    ]
    assert np.mean(warning_counts) > 0.95
