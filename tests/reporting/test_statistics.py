import numpy as np
import pytest
from scipy import stats

from evocell.reporting.statistics import (
    compute_effective_sample_size,
    compute_wilson_interval,
    estimate_choice_effects,
)

TRIAL_COUNT = 300


@pytest.mark.parametrize(("success_count", "sample_size"), [(0, 5), (81, 263), (40, 40)])
def test_wilson_interval_matches_scipy(success_count, sample_size):
    expected = stats.binomtest(success_count, sample_size).proportion_ci(method="wilson")
    interval = compute_wilson_interval(success_count / sample_size, sample_size)
    assert interval == pytest.approx(expected, abs=1e-9)


def test_effective_sample_size_predicts_variance_of_balanced_accuracy():
    recall = 0.8
    class_counts = np.array([400, 20, 50])
    correct_counts = np.random.default_rng(0).binomial(class_counts, recall, (20_000, 3))
    balanced_accuracies = (correct_counts / class_counts).mean(axis=1)
    sample_size = compute_effective_sample_size([*class_counts, 0])
    assert recall * (1 - recall) / sample_size == pytest.approx(balanced_accuracies.var(), rel=0.05)


@pytest.fixture(scope="module")
def trials():
    """Trials whose score depends on log cost and on the choice "causal".

    The choice "confounded" has no effect, but is correlated with cost.
    """
    rng = np.random.default_rng(0)
    log_costs = rng.uniform(0, 5, TRIAL_COUNT)
    confounded_mask = log_costs + rng.normal(size=TRIAL_COUNT) > 3
    causal_mask = rng.random(TRIAL_COUNT) < 0.4
    scores = 0.5 + 0.05 * log_costs + 0.02 * causal_mask + rng.normal(0, 0.01, TRIAL_COUNT)
    choices = [{"constant", "causal" if is_causal else "not causal"} for is_causal in causal_mask]
    for index in np.flatnonzero(confounded_mask):
        choices[index].add("confounded")
    return {"scores": scores, "costs": np.exp(log_costs), "choices": choices}


def test_effects_omit_constant_and_complementary_choices(trials):
    effects = estimate_choice_effects(**trials)
    assert [effect.choice for effect in effects] == ["causal", "confounded"]


def test_choice_confounded_with_cost_is_not_significant(trials):
    causal, confounded = estimate_choice_effects(**trials)
    assert causal.is_significant
    assert not confounded.is_significant


def test_effect_matches_ordinary_least_squares(trials):
    causal_mask = np.array(["causal" in choices for choices in trials["choices"]])
    design_matrix = np.column_stack([causal_mask, np.vander(np.log(trials["costs"]), 3)])
    coefficients, (squared_error,), *_ = np.linalg.lstsq(design_matrix, trials["scores"])
    degrees_of_freedom = TRIAL_COUNT - design_matrix.shape[1]
    covariance = squared_error / degrees_of_freedom * np.linalg.inv(design_matrix.T @ design_matrix)
    expected_margin = np.sqrt(covariance[0, 0]) * stats.t.ppf(0.975, degrees_of_freedom)

    effect = estimate_choice_effects(**trials)[0]
    assert effect.trial_count == causal_mask.sum()
    assert effect.coefficient == pytest.approx(coefficients[0])
    assert effect.margin_of_error == pytest.approx(expected_margin)
