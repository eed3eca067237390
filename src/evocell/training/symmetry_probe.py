"""Testing which flips and rotations preserve the labels, with a probe on frozen features."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from evocell.data.fingerprints import Indices
from evocell.evaluation.metrics import compute_smooth_scores
from evocell.networks.pretrained.base import PretrainedClassifier
from evocell.training.features import iterate_features
from evocell.training.flip_probe import is_significantly_worse
from evocell.training.linear_head import RidgeProbe
from evocell.training.trainer import Trainer

# Rotations are used only if they add less than this fraction to the probe's expected error.
_MAX_RELATIVE_ERROR_INCREASE = 0.14
# A probe that removes less than this fraction of the error of guessing is no evidence for them.
_MIN_ERROR_REDUCTION = 0.4


class Symmetries(NamedTuple):
    """Whether labels are invariant to a horizontal `flip`, and to `quarter_turns` as well."""

    flip: bool
    quarter_turns: bool


def detect_symmetries(
    trainer: Trainer, network: PretrainedClassifier, indices: Indices
) -> Symmetries:
    """Compare a probe's leave-one-out predictions for original and transformed images."""
    classes, labels = torch.from_numpy(trainer.get_labels(indices)).unique(return_inverse=True)

    def extract_features(transform: Callable[[Tensor], Tensor]) -> Tensor:
        return torch.cat(list(iterate_features(trainer, network, indices, transform))).cpu()

    def compute_expected_error(scores: Tensor) -> float:
        return 1 - compute_smooth_scores(labels.numpy(), scores.numpy(), "accuracy").expected_score

    probe = RidgeProbe(extract_features(lambda images: images), labels, len(classes))
    original = probe.predict_left_out()
    flipped = probe.predict_left_out(extract_features(lambda images: images.flip(3)))
    is_correct, is_correct_flipped = (
        (scores.argmax(dim=1) == labels).numpy() for scores in (original, flipped)
    )
    if is_significantly_worse(is_correct, is_correct_flipped):
        return Symmetries(flip=False, quarter_turns=False)

    error = compute_expected_error(original)
    if error > (1 - _MIN_ERROR_REDUCTION) * (1 - 1 / len(classes)):
        return Symmetries(flip=True, quarter_turns=False)
    turned = probe.predict_left_out(extract_features(_turn_images))
    max_error = (1 + _MAX_RELATIVE_ERROR_INCREASE) * error
    return Symmetries(flip=True, quarter_turns=compute_expected_error(turned) <= max_error)


def _turn_images(images: Tensor) -> Tensor:
    """Flip every second image vertically and, if they are square, rotate the others by 90°."""
    turned = images.flip(2)
    if images.shape[2] == images.shape[3]:
        turned[::2] = turned[::2].transpose(2, 3).clone()
    return turned
