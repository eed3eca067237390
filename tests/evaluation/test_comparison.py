import numpy as np
import pytest
from scipy.stats import ttest_rel

from evocell.evaluation.comparison import compare_accuracies, describe_comparison


def sample_results(rng, image_count, win_rate, loss_rate):
    """Return whether a model and its baseline are correct; both are unless they disagree."""
    outcomes = rng.choice(3, image_count, p=[win_rate, loss_rate, 1 - win_rate - loss_rate])
    return outcomes != 1, outcomes != 0


def test_interval_matches_the_paired_t_interval_on_many_images():
    results = sample_results(np.random.default_rng(0), 20_000, 0.08, 0.05)
    expected = ttest_rel(*np.float64(results)).confidence_interval()
    assert compare_accuracies(*results).interval == pytest.approx(expected, abs=2e-5)


@pytest.mark.parametrize(("win_rate", "loss_rate"), [(0.02, 0.0), (0.05, 0.05), (0.1, 0.3)])
def test_interval_covers_the_true_difference_on_few_images(win_rate, loss_rate):
    rng = np.random.default_rng(0)
    comparisons = [
        compare_accuracies(*sample_results(rng, 40, win_rate, loss_rate)) for _ in range(500)
    ]
    lower, upper = np.transpose([comparison.interval for comparison in comparisons])
    assert np.mean((lower <= win_rate - loss_rate) & (win_rate - loss_rate <= upper)) >= 0.93


@pytest.mark.parametrize(
    ("win_rate", "loss_rate", "conclusion"),
    [(0.3, 0.0, "better."), (0.0, 0.3, "worse."), (0.0, 0.0, "no significant difference.")],
)
def test_description_states_the_conclusion(win_rate, loss_rate, conclusion):
    results = sample_results(np.random.default_rng(0), 100, win_rate, loss_rate)
    assert describe_comparison(compare_accuracies(*results), "old").endswith(conclusion)
