import numpy as np
import pytest
import torch

from evocell.training.kernel_ridge import (
    KERNEL_GAMMA,
    RIDGE_PENALTY,
    KernelFeatureMap,
    LeaveGroupOutRidge,
)


@pytest.mark.parametrize("group_sizes", [[1] * 30, [1, 3, 2, 3, 1, 20]], ids=["single", "mixed"])
def test_left_out_predictions_match_a_refit_without_the_group(group_sizes):
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(30, 6)).astype(np.float32)
    targets = np.eye(3, dtype=np.float32)[rng.integers(3, size=30)]
    group_ids = np.repeat(np.arange(len(group_sizes)), group_sizes)
    expected = np.empty_like(targets)
    for group_id in range(len(group_sizes)):
        is_kept = group_ids != group_id
        gram = inputs[is_kept].T @ inputs[is_kept] + RIDGE_PENALTY * np.eye(6)
        weights = np.linalg.solve(gram, inputs[is_kept].T @ targets[is_kept])
        expected[~is_kept] = inputs[~is_kept] @ weights

    ridge = LeaveGroupOutRidge(torch.tensor(inputs), torch.tensor(group_ids))
    coefficients = ridge.fit_coefficients(torch.tensor(targets).to_sparse())
    predictions = ridge.predict_left_out(coefficients, torch.arange(30), torch.tensor(targets))
    np.testing.assert_allclose(predictions, expected, atol=1e-4)


def test_feature_map_reproduces_the_kernel_of_duplicate_landmarks():
    features = torch.randn(20, 8, generator=torch.Generator().manual_seed(0)).repeat(2, 1)
    feature_map = KernelFeatureMap([features])
    distances = feature_map.compute_distances([features])
    vectors = feature_map.transform(distances)
    expected = np.exp(-KERNEL_GAMMA * distances.numpy() ** 2) + 1
    np.testing.assert_allclose(vectors @ vectors.T, expected, atol=5e-3)
