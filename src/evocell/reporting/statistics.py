"""Confidence intervals for scores, and regression estimates of the effects of design choices."""

from collections.abc import Sequence
from math import sqrt
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

# The upper quantile of a two-sided 95% confidence interval.
_UPPER_QUANTILE = 0.975
# An effect needs this many trials with the choice, trials without it, and degrees of freedom.
_MIN_SAMPLE_COUNT = 3
_MIN_TRIALS_FOR_QUADRATIC_FIT = 12
# A choice with a smaller residual sum of squares is collinear with the cost.
_COLLINEARITY_TOLERANCE = 1e-6


class ChoiceEffect(NamedTuple):
    """The estimated effect of a design choice on the score.

    Attributes:
        choice: The choice's description.
        trial_count: Number of trials with the choice.
        coefficient: The difference in score from trials of equal cost without the choice.
        margin_of_error: Half the width of the coefficient's 95% confidence interval.
    """

    choice: str
    trial_count: int
    coefficient: float
    margin_of_error: float

    @property
    def is_significant(self) -> bool:
        return abs(self.coefficient) > self.margin_of_error


def compute_wilson_interval(proportion: float, sample_size: float) -> tuple[float, float]:
    """Return the bounds of the 95% Wilson score interval of a binomial `proportion`."""
    z_squared = float(ndtri(_UPPER_QUANTILE)) ** 2
    center = sample_size * proportion + z_squared / 2
    half_width = sqrt(z_squared * (sample_size * proportion * (1 - proportion) + z_squared / 4))
    denominator = sample_size + z_squared
    return (center - half_width) / denominator, (center + half_width) / denominator


def compute_effective_sample_size(class_counts: Sequence[int]) -> float:
    """Return the sample size at which accuracy has the variance of a macro average over classes.

    For k nonempty classes with n_i images each, this is k^2 / sum(1 / n_i).
    """
    nonzero_counts = [count for count in class_counts if count]
    return len(nonzero_counts) ** 2 / sum(1 / count for count in nonzero_counts)


def estimate_choice_effects(
    scores: Sequence[float], costs: Sequence[float], choices: Sequence[set[str]]
) -> list[ChoiceEffect]:
    """Regress the score on each design choice separately, controlling for log cost.

    Args:
        scores: The score of each trial.
        costs: The cost of each trial. The control is a polynomial in its logarithm.
        choices: The design choices of each trial.

    Returns:
        The effects that can be estimated, most significant first. Of several choices that partition
        the trials identically, only the alphabetically first is included.
    """
    log_costs = np.log(costs)
    degree = 2 if len(scores) >= _MIN_TRIALS_FOR_QUADRATIC_FIT else 1
    controls = np.vander(log_costs - log_costs.mean(), degree + 1)
    effect_by_partition: dict[bytes, ChoiceEffect] = {}
    for choice in sorted(set().union(*choices)):
        has_choice = np.array([choice in trial_choices for trial_choices in choices])
        trial_count = int(has_choice.sum())

        # Frisch-Waugh-Lovell: remove the controls from both variables, then regress the residuals.
        variables = np.column_stack([has_choice, scores])
        control_coefficients, _, rank, _ = np.linalg.lstsq(controls, variables)
        choice_residuals, score_residuals = (variables - controls @ control_coefficients).T
        choice_variation = choice_residuals @ choice_residuals
        degrees_of_freedom = len(scores) - rank - 1
        sample_count = min(trial_count, len(scores) - trial_count, degrees_of_freedom)
        if sample_count < _MIN_SAMPLE_COUNT or choice_variation < _COLLINEARITY_TOLERANCE:
            continue

        coefficient = choice_residuals @ score_residuals / choice_variation
        squared_error = np.sum((score_residuals - coefficient * choice_residuals) ** 2)
        standard_error = sqrt(squared_error / degrees_of_freedom / choice_variation)
        effect = ChoiceEffect(
            choice=choice,
            trial_count=trial_count,
            coefficient=coefficient,
            margin_of_error=standard_error * stdtrit(degrees_of_freedom, _UPPER_QUANTILE),
        )
        # The XOR gives a choice and its complement the same key.
        partition = (has_choice ^ has_choice[0]).tobytes()
        effect_by_partition.setdefault(partition, effect)
    return sorted(
        effect_by_partition.values(),
        key=lambda effect: -abs(effect.coefficient) / (effect.margin_of_error + 1e-9),
    )
