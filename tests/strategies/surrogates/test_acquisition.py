import moocore
import numpy as np
import pytest
from scipy import integrate, stats

from evocell.strategies.surrogates.acquisition import (
    compute_expected_hypervolume_improvement,
    compute_log_expected_improvement,
)


@pytest.mark.parametrize(("mean", "std"), [(0, 1), (1.5, 0.3), (-2, 0.7), (0.5, 4), (9, 0.2)])
def test_expected_improvement_matches_numerical_integral(mean, std):
    """The formula in CATE's reference implementation does not."""
    best = 0.5
    expected = stats.norm(mean, std).expect(lambda y: y - best, lb=best, ub=mean + 12 * std)
    actual = np.exp(compute_log_expected_improvement(np.array([mean]), np.array([std]), best))
    assert actual == pytest.approx(expected, rel=1e-6)


def test_log_expected_improvement_does_not_underflow():
    values = compute_log_expected_improvement(np.array([-40.0, -50, -900]), np.ones(3), best=0)
    tail_integral, _ = integrate.quad(lambda y: y * np.exp(-40 * y - y**2 / 2), 0, 2)
    assert values[0] == pytest.approx(stats.norm.logpdf(40) + np.log(tail_integral))
    assert np.isfinite(values).all()
    assert (np.diff(values) < 0).all()


def test_expected_hypervolume_improvement_matches_monte_carlo_estimate():
    front = np.array([[1, 0.6], [2, 0.35], [4, 0.2]])
    reference_point = (5, 0.8)
    costs = np.array([0.5, 2, 3, 4.5])
    log_gap_mean = np.log([0.7, 0.3, 0.5, 0.2])
    log_gap_std = np.array([0.3, 0.2, 0.6, 0.1])
    gap_samples = np.random.default_rng(0).lognormal(log_gap_mean, log_gap_std, (20_000, 4))
    mean_hypervolumes = [
        np.mean([moocore.hypervolume([*front, (cost, gap)], ref=reference_point) for gap in gaps])
        for cost, gaps in zip(costs, gap_samples.T, strict=True)
    ]
    expected = np.array(mean_hypervolumes) - moocore.hypervolume(front, ref=reference_point)

    actual = compute_expected_hypervolume_improvement(
        log_gap_mean=log_gap_mean,
        log_gap_std=log_gap_std,
        costs=costs,
        step_edges=np.array([0, 1, 2, 4, 5.0]),
        step_gaps=np.array([0.8, 0.6, 0.35, 0.2]),
    )
    assert actual == pytest.approx(expected, rel=0.05)
