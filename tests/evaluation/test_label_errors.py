import numpy as np
import pytest
from scipy.special import softmax

from evocell.evaluation.label_errors import fit_label_noise_model


def test_fit_recovers_the_simulated_noise_and_is_calibrated():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(2, 8000, 4))
    true_labels = rng.multinomial(1, softmax(5 * scores[0], axis=1)).argmax(axis=1)
    labels = np.where(rng.random(8000) < 0.2, rng.integers(4, size=8000), true_labels)
    model = fit_label_noise_model(scores, labels, np.full(4, 0.25))
    assert model.weights == pytest.approx([5, 0], abs=0.5)
    assert model.noise_rate == pytest.approx(0.2, abs=0.02)

    probabilities = model.score_labels(scores, labels).error_probabilities
    for is_selected in (probabilities < 0.1, abs(probabilities - 0.5) < 0.4, probabilities > 0.9):
        error_rate = np.mean((labels != true_labels)[is_selected])
        assert probabilities[is_selected].mean() == pytest.approx(error_rate, abs=0.04)
