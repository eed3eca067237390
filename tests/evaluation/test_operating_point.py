from math import inf

import numpy as np
import pytest
from scipy.stats import binomtest

from evocell.evaluation.operating_point import PrecisionWarning, compute_precision_curve
from evocell.inference.held_out_predictions import HeldOutPredictions


def sample_predictions(rng, image_count):
    """Return calibrated confidences with a mean of 0.89, and whether each is correct."""
    confidences = rng.beta(4, 0.5, image_count)
    return confidences, rng.random(image_count) < confidences


def test_curve_matches_brute_force_with_ties_and_unknown_images():
    confidences, is_correct = sample_predictions(np.random.default_rng(0), 200)
    confidences = confidences.round(1)
    confidences[:10] = 0
    curve = compute_precision_curve(confidences, is_correct)
    assert curve.thresholds.tolist() == sorted(set(confidences) - {0}, reverse=True)
    for index, threshold in enumerate(curve.thresholds):
        accepted = is_correct[confidences >= threshold]
        test = binomtest(accepted.sum(), len(accepted), alternative="greater")
        assert curve.coverages[index] == len(accepted) / 200
        assert curve.precisions[index] == accepted.mean()
        assert curve.lower_bounds[index] == pytest.approx(test.proportion_ci(0.99).low)


def test_threshold_meets_the_precision_on_new_samples():
    rng = np.random.default_rng(0)
    results = []
    for _ in range(100):
        threshold = compute_precision_curve(*sample_predictions(rng, 600)).select_threshold(0.95)
        confidences, is_correct = sample_predictions(rng, 600)
        accepted = is_correct[confidences >= threshold]
        results.append((accepted.sum() >= 0.95 * len(accepted), len(accepted) / 600))
    success_rate, coverage = np.mean(results, axis=0)
    assert success_rate >= 0.93
    assert coverage > 0.5


def make_held_out_predictions(is_correct):
    count = len(is_correct)
    return HeldOutPredictions(np.arange(count, dtype=np.uint64), np.full(count, 0.9), is_correct)


def test_warning_states_the_smallest_sufficient_image_count():
    with pytest.warns(PrecisionWarning, match="89 test images are too few.* at least 90 "):
        assert make_held_out_predictions(np.ones(89, bool)).fit_threshold(0.95) == inf
    assert make_held_out_predictions(np.ones(90, bool)).fit_threshold(0.95) == 0.9


def test_cross_fitted_threshold_ignores_the_image_that_it_is_for():
    held_out = make_held_out_predictions(np.arange(100) != 7)
    thresholds = held_out.cross_fit_thresholds(held_out.digests, 0.95)
    assert (thresholds[7], thresholds[8]) == (0.9, inf)
