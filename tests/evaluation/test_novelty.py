import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.preprocessing import normalize

from evocell.evaluation.novelty import fit_novelty_detector


def sample_outputs(rng, image_count, feature_count):
    """Return confident logits, and embeddings whose variance differs by feature."""
    logits = rng.normal(size=(image_count, 4)) + np.array([8, 0, 0, 0])
    noise = rng.normal(size=(image_count, feature_count)) * np.geomspace(1, 0.02, feature_count)
    return np.float32(logits), np.float32(1 + noise)


@pytest.mark.parametrize(("image_count", "feature_count"), [(100, 8), (100, 300), (700, 40)])
def test_threshold_passes_about_95_percent_of_new_images(image_count, feature_count):
    rng = np.random.default_rng(0)
    pass_rates = []
    for _ in range(20):
        detector = fit_novelty_detector(*sample_outputs(rng, image_count, feature_count))
        scores = detector.compute_scores(*sample_outputs(rng, 500, feature_count))
        pass_rates.append(np.mean(scores <= 1))
    assert 0.95 < np.mean(pass_rates) < 0.99


@pytest.mark.parametrize("feature_count", [8, 300])
def test_score_of_unusual_embeddings_is_linear_in_the_mahalanobis_distance(feature_count):
    rng = np.random.default_rng(0)
    logits, embeddings = sample_outputs(rng, 100, feature_count)
    queries = np.float32(rng.normal(size=embeddings.shape))
    features = normalize(embeddings)
    covariance = np.cov(features.T)
    covariance += 0.3 * covariance.diagonal().mean() * np.eye(feature_count)
    mean = features.mean(axis=0, keepdims=True)
    distances = cdist(normalize(queries), mean, "mahalanobis", VI=np.linalg.inv(covariance))
    scores = fit_novelty_detector(logits, embeddings).compute_scores(10 * logits, queries)
    assert scores.min() > 1
    assert np.corrcoef(scores, distances[:, 0])[0, 1] > 0.99999


def test_typical_embeddings_with_flat_logits_are_unknown():
    logits, embeddings = sample_outputs(np.random.default_rng(0), 100, 8)
    detector = fit_novelty_detector(logits, embeddings)
    assert detector.compute_scores(np.zeros_like(logits), embeddings).min() > 1


@pytest.mark.parametrize("value", [0, 1])
def test_constant_outputs_give_finite_scores(value):
    outputs = np.full((10, 4), value, np.float32)
    assert (fit_novelty_detector(outputs, outputs).compute_scores(outputs, outputs) <= 1).all()
