import numpy as np
import torch

from evocell.pipeline import label_check
from evocell.pipeline.label_check import check_labels, fit_feature_classifiers


def make_features(labels):
    generator = torch.Generator().manual_seed(0)
    return 5 * torch.eye(32)[labels] + torch.randn(len(labels), 32, generator=generator) / 2


def compute_error_probabilities(features, labels, group_ids):
    chunks = ([[chunk]] for chunk in features.split(100))
    classifiers = fit_feature_classifiers(chunks, group_ids)
    return check_labels(classifiers, labels, group_ids).error_probabilities


def test_mislabeled_copies_do_not_confirm_each_other():
    true_labels = np.arange(240) % 3
    features = make_features(true_labels)
    labels = true_labels.copy()
    features[:20], labels[:20] = features[0].clone(), 1
    group_ids = np.maximum(np.arange(240), 19)
    assert compute_error_probabilities(features, labels, np.arange(240))[:20].max() < 0.5
    assert compute_error_probabilities(features, labels, group_ids)[:20].min() > 0.9


def test_only_wrong_labels_are_flagged_among_rare_classes_and_in_any_chunks(monkeypatch):
    true_labels = np.r_[[2] * 4, 3, np.arange(300) % 2]
    labels = true_labels.copy()
    labels[10::30] ^= 1
    arguments = make_features(true_labels), labels, np.arange(305) % 200
    for chunk_size in (1000, 128):
        monkeypatch.setattr(label_check, "_MAX_CHUNK_IMAGE_COUNT", chunk_size)
        is_flagged = compute_error_probabilities(*arguments) > 0.5
        np.testing.assert_array_equal(is_flagged, labels != true_labels)
