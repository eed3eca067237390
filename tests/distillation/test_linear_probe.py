import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from evocell.distillation import linear_probe

LABELS = np.arange(12) % 3


@pytest.mark.parametrize("feature_count", [4, 40])
def test_probe_error_matches_explicit_leave_one_out(monkeypatch, feature_count):
    monkeypatch.setattr(linear_probe, "_RELATIVE_RIDGE_PENALTIES", np.array([0.1]))
    noise = np.random.default_rng(0).normal(size=(len(LABELS), feature_count))
    features = noise + np.eye(feature_count)[LABELS]
    targets = np.eye(3)[LABELS]
    singular_values = np.linalg.svd(features - features.mean(axis=0), compute_uv=False)
    ridge = Ridge(alpha=0.1 * np.mean(singular_values**2))
    predictions = cross_val_predict(ridge, features, targets, cv=LeaveOneOut())
    expected = np.mean((predictions - targets) ** 2)
    assert linear_probe.compute_probe_errors(features, LABELS).mean() == pytest.approx(expected)


@pytest.mark.parametrize("feature_count", [4, 40])
def test_constant_features_have_error_of_predicting_the_mean(feature_count):
    features = np.full((len(LABELS), feature_count), 0.3, np.float32)
    expected = np.eye(3)[LABELS].var() * (12 / 11) ** 2
    assert linear_probe.compute_probe_errors(features, LABELS).mean() == pytest.approx(expected)


@pytest.mark.parametrize(("first_signal", "expected_index"), [(2.7, 0), (0, 1), (np.nan, 1)])
def test_first_features_are_selected_if_within_a_standard_error(first_signal, expected_index):
    labels = np.arange(96) % 3
    noise = np.random.default_rng(0).normal(size=(2, len(labels), 8))
    signal = np.eye(8)[labels]
    candidates = [noise[0] + first_signal * signal, noise[1] + 3.2 * signal]
    if first_signal > 0:
        first, second = (linear_probe.compute_probe_errors(item, labels) for item in candidates)
        assert second.mean() < first.mean()
    assert linear_probe.select_features(candidates, labels) == expected_index
