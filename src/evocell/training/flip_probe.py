"""A short training run that tests whether horizontal flips preserve the labels."""

from collections.abc import Callable
from dataclasses import replace
from math import sqrt

import numpy as np
from numpy.typing import NDArray

from evocell.data.fingerprints import Indices
from evocell.training.job import TrainingJob
from evocell.training.trainer import Trainer

_MIN_Z_SCORE = 2.0
# With thousands of images, a negligible increase in errors can be statistically significant.
_MIN_RELATIVE_ERROR_INCREASE = 0.1


def should_disable_flip(
    trainer: Trainer,
    job: TrainingJob,
    *,
    valid_indices: Indices,
    on_progress: Callable[[float], None],
) -> bool:
    """Return whether a network trained without flips is less accurate on flipped images.

    McNemar's test compares one network's predictions on the original and the flipped images,
    which has far less variance than comparing two training runs.

    Args:
        trainer: Holds the data set.
        job: The probe to train. Flips are disabled in its recipe.
        valid_indices: The images to compare on.
        on_progress: Receives the fraction of the probe's budget used.
    """
    probe_job = replace(job, recipe=job.recipe.with_flip(False))
    result = trainer.train(probe_job, on_progress=on_progress)
    labels = trainer.get_labels(valid_indices)
    original_logits = trainer.compute_logits(result, valid_indices)
    flipped_logits = trainer.compute_logits(result, valid_indices, flip=True)
    is_correct = original_logits.argmax(axis=1) == labels
    return is_significantly_worse(is_correct, flipped_logits.argmax(axis=1) == labels)


def is_significantly_worse(
    is_correct: NDArray[np.bool_], is_correct_flipped: NDArray[np.bool_]
) -> bool:
    """Return whether flipping the images adds a significant and relevant number of errors."""
    new_error_count = int((is_correct & ~is_correct_flipped).sum())
    fixed_error_count = int((~is_correct & is_correct_flipped).sum())
    significant_increase = _MIN_Z_SCORE * sqrt(new_error_count + fixed_error_count)
    relevant_increase = _MIN_RELATIVE_ERROR_INCREASE * int((~is_correct).sum())
    return new_error_count - fixed_error_count > max(significant_increase, relevant_increase)
