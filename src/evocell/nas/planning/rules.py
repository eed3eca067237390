"""The empirical constants and formulas behind a plan."""

from math import log, sqrt

import numpy as np

from evocell.core.time_budget import TimeBudget
from evocell.settings.schema import SearchSettings

DEFAULT_FINALIST_COUNT = 5
# The ratio of a search's largest network to its smallest, in MACs.
COST_RANGE = 200
# With `trials` and no `time`, each trial stands for this much time at the nominal throughput.
NOMINAL_SECONDS_PER_TRIAL = 8.0
MAX_TRIAL_EPOCHS = 30
MAX_FINAL_EPOCHS = 2_000
# Without a time limit, the user has not asked for a long training.
MAX_COUNT_BASED_EPOCHS = 300
# Shorter trials separate bad networks from good ones but cannot rank the good, so none is promoted.
MIN_TRIAL_STEPS = 64
# A promotion's length as a multiple of a trial's.
MIN_PROMOTION_RATIO = 3
MAX_PROMOTION_RATIO = 16
MAX_PROMOTIONS_PER_BUCKET = 3
# The fraction of the search time (trials and promotions) that goes to promotions.
PROMOTION_TIME_FRACTION = 0.6
# The scaling exponent at 100 epochs, from where overfitting matters as much as training speed.
CONVERGED_SCALING_EXPONENT = 0.1

# For a fixed training time, accuracy is best at about this many MACs for each image seen.
_MACS_PER_IMAGE_SEEN = 64
_MAX_MACS_PER_TRAINING_IMAGE = 20_000
# Below the first epoch count, more training helps most; above the last, a better network does.
_EPOCH_BREAKPOINTS = (20, 100, 400)
_SEARCH_TIME_FRACTIONS = (0.03, 0.15, 0.4)
_SCALING_EXPONENTS = (0.2, CONVERGED_SCALING_EXPONENT, 0.03)
_MIN_REQUESTED_SEARCH_FRACTION = 0.3


def get_largest_finalist_fraction(*, has_constraints: bool) -> float:
    """Return its fraction of the final training time. A user with a limit wants the best model."""
    return 0.82 if has_constraints else 0.6


def is_trainable(macs: int, images_seen: float, train_image_count: int) -> bool:
    """Return whether a network of `macs` learns well from `images_seen` images of this data set."""
    max_macs_for_dataset = max(train_image_count, 100) * _MAX_MACS_PER_TRAINING_IMAGE
    return macs <= min(images_seen * _MACS_PER_IMAGE_SEEN, max_macs_for_dataset)


def get_search_time_fraction(epochs: float, *, has_custom_strategy: bool) -> float:
    """Return the fraction of the budget for trials and promotions.

    Args:
        epochs: How long the largest finalist could train.
        has_custom_strategy: Whether the user configured the search. It then gets a minimum
            fraction, even where final training would be the better use of the time.
    """
    min_fraction = _MIN_REQUESTED_SEARCH_FRACTION if has_custom_strategy else 0.0
    return max(min_fraction, _interpolate_by_epochs(epochs, _SEARCH_TIME_FRACTIONS))


def get_scaling_exponent(epochs: float) -> float:
    """Return `Plan.scaling_exponent` for a final training of `epochs`."""
    return _interpolate_by_epochs(epochs, _SCALING_EXPONENTS)


def get_trial_count(search_seconds: float) -> int:
    """Return 15 for a minute and 49 for ten: more time buys both more trials and longer ones."""
    return max(DEFAULT_FINALIST_COUNT, round(2 * sqrt(max(search_seconds, 0))))


def get_population_size(trial_count: int) -> int:
    return min(40, max(6, trial_count // 4))


def _interpolate_by_epochs(epochs: float, values: tuple[float, ...]) -> float:
    return float(np.interp(log(max(epochs, 1)), np.log(_EPOCH_BREAKPOINTS), values))


def get_available_seconds(settings: SearchSettings, time_budget: TimeBudget) -> float:
    """Return the time left or, without a time limit, the nominal time of the requested trials."""
    if time_budget.total_seconds is None:
        return (settings.trials or 0) * NOMINAL_SECONDS_PER_TRIAL
    return time_budget.remaining_seconds
