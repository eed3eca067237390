import numpy as np
import pytest
from scipy.special import softmax
from sklearn.calibration import calibration_curve

from evocell.evaluation.calibration import compute_probabilities, fit_temperature
from evocell.evaluation.metrics import compute_calibration_error


def sample_calibrated_logits(image_count):
    """Return logits, and labels that are drawn from their softmax."""
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 3, (image_count, 6)).astype(np.float32)
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)


@pytest.mark.parametrize("temperature", [0.3, 1, 4])
def test_fit_recovers_the_temperature_that_generated_the_labels(temperature):
    logits, labels = sample_calibrated_logits(5_000)
    assert fit_temperature(logits * temperature, labels) == pytest.approx(temperature, rel=0.05)


def test_validation_without_errors_gives_the_rule_of_succession():
    labels = np.arange(98) % 2
    logits = np.eye(2, dtype=np.float32)[labels]
    probabilities = compute_probabilities(logits / fit_temperature(logits, labels))
    assert probabilities.max(axis=1) == pytest.approx(0.99, abs=1e-4)


def test_calibration_error_matches_scikit_learn():
    logits, labels = sample_calibrated_logits(500)
    probabilities = softmax(np.float64(logits) * 1.1, axis=1).max(axis=1)
    is_correct = logits.argmax(axis=1) == labels
    accuracies, means = calibration_curve(is_correct, probabilities, n_bins=10, strategy="quantile")
    expected = np.abs(accuracies - means).mean()
    assert compute_calibration_error(probabilities, is_correct) == pytest.approx(expected)
