"""The input and the output of `Trainer.train`."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from evocell.core.types import CurvePoint, Fidelity, Metric
from evocell.data.fingerprints import Indices
from evocell.evaluation.metrics import SmoothScores
from evocell.networks.classifier import Classifier
from evocell.training.distillation_targets import DistillationTargets
from evocell.training.recipes import Recipe


@dataclass(frozen=True, kw_only=True)
class TrainingJob:
    """A picklable description of one training run.

    Attributes:
        arch: The architecture to build and train.
        recipe: The training hyperparameters.
        budget: The number of images or seconds to train for. The schedule is scaled to it.
        train_indices: Indices of the training images in the trainer's data set.
        validation_indices: Images on which to record a learning curve; None records no curve.
        scored_indices: Images on which to score the result; see `TrainingResult.scores`.
        initial_weights: A network state dict to fine-tune; None trains from scratch.
        resume_state: The checkpointed state of an interrupted run of the same job.
        distillation_targets: Teacher outputs to learn in addition to the labels.
    """

    arch: Hashable
    recipe: Recipe
    budget: Fidelity
    train_indices: Indices
    validation_indices: Indices | None = None
    scored_indices: Indices | None = None
    initial_weights: Mapping[str, Tensor] | None = None
    resume_state: Mapping[str, Tensor] | None = None
    distillation_targets: DistillationTargets | None = None


class ValidationOutputs(NamedTuple):
    """A network's outputs on validation images, from which its model is calibrated.

    Attributes:
        labels: Class indices, shape (image_count,).
        logits: Shape (image_count, class_count).
        embeddings: The input of the exported head, shape (image_count, feature_count).
    """

    labels: NDArray[np.int64]
    logits: NDArray[np.float32]
    embeddings: NDArray[np.float32]


@dataclass(frozen=True, slots=True)
class TrainingResult:
    """A trained network and how it was trained.

    Attributes:
        arch: The architecture of `network`.
        network: The trained network, on the training device.
        recipe: The training hyperparameters.
        metric: The validation metric that the network was trained for.
        class_counts: Training images per class, before oversampling.
        images_seen: Images processed over all epochs, including those before a resume.
        learning_curve: Empty unless the job had `validation_indices`.
        scores: The finished network's validation scores, if they have been computed.
        validation_outputs: The outputs behind `scores`.
    """

    arch: Hashable
    network: Classifier
    recipe: Recipe
    metric: Metric
    class_counts: NDArray[np.int64]
    images_seen: int
    learning_curve: tuple[CurvePoint, ...]
    scores: SmoothScores | None = None
    validation_outputs: ValidationOutputs | None = None
