"""A model without gradient descent: a frozen sub-network with a fitted linear head."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from math import inf

import numpy as np
import torch

from evocell.core.types import Fidelity
from evocell.data.fingerprints import Indices
from evocell.evaluation.metrics import compute_smooth_scores
from evocell.execution.messages import report_progress
from evocell.networks.batch_norm_folding import find_head_norm
from evocell.pipeline.training_context import TrainingContext
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.storage.model_directory import FROZEN_RECIPE_NAME
from evocell.training.class_imbalance import fit_logit_adjustment, interleave_classes
from evocell.training.features import install_head, iterate_features
from evocell.training.job import TrainingResult, ValidationOutputs
from evocell.training.linear_head import fit_logistic_head
from evocell.training.recipes import FINE_TUNING_RECIPE

# After the validation images have been run, a head on very few images would waste that time.
_MIN_IMAGE_COUNT = 600
_MIN_IMAGES_PER_CLASS = 4
# Beyond these counts, a linear head gains little and its fit becomes slow.
_MAX_IMAGE_COUNT = 20_000
_MAX_LOGIT_COUNT = 400_000
# The features of this many images are returned, for checking their labels.
_MAX_RETURNED_FEATURE_COUNT = 4_096


@dataclass(frozen=True, slots=True, kw_only=True)
class FrozenResult(TrainingResult):
    """A result with the `features` of the validation and training images at `feature_indices`."""

    features: torch.Tensor
    feature_indices: Indices


def get_max_head_image_count(class_count: int) -> int:
    return min(_MAX_IMAGE_COUNT, _MAX_LOGIT_COUNT // class_count)


def fit_frozen_model(
    context: TrainingContext,
    arch: PretrainedArch,
    *,
    train_indices: Indices,
    valid_indices: Indices,
    budget: Fidelity,
    on_progress: Callable[[float], None] = report_progress,
) -> TrainingResult:
    """Return the network, on the CPU, with its scores on `valid_indices`.

    The head is fitted on as many of `train_indices` as `budget` allows, but on a minimum
    even past its deadline. The budget's seconds include the validation images.
    """
    deadline = time.monotonic() + (inf if budget.seconds is None else budget.seconds)
    trainer = context.create_trainer()
    network = context.build_inherited_network(trainer, arch, train_indices)
    class_count = context.task.class_count
    min_count = max(_MIN_IMAGES_PER_CLASS * class_count, min(_MIN_IMAGE_COUNT, len(valid_indices)))
    max_count = min(budget.image_count or inf, get_max_head_image_count(class_count))
    ordered_indices = interleave_classes(train_indices, trainer.get_labels(train_indices))
    ordered_indices = ordered_indices[: int(max(min_count, max_count))]

    total_count = len(valid_indices) + len(ordered_indices)
    batches = []
    done_count = 0
    all_indices = np.r_[valid_indices, ordered_indices]
    for batch in iterate_features(trainer, network, all_indices):
        batches.append(batch)
        done_count += len(batch)
        on_progress(done_count / total_count)
        if time.monotonic() > deadline and done_count >= len(valid_indices) + min_count:
            break
    all_features = torch.cat(batches)
    valid_features, features = all_features.tensor_split([len(valid_indices)])
    labels = trainer.get_labels(ordered_indices[: len(features)])
    valid_labels = trainer.get_labels(valid_indices)
    head = fit_logistic_head(
        features,
        torch.from_numpy(labels).to(features.device),
        class_count=class_count,
        validation=(valid_features, torch.from_numpy(valid_labels).to(features.device)),
    )

    class_counts = np.bincount(labels, minlength=class_count)
    logits = head.compute_logits(valid_features).cpu().numpy()
    if context.metric == "accuracy":
        # A sample of the images is more balanced than all of them, so the priors are restored.
        all_counts = np.bincount(trainer.get_labels(train_indices), minlength=class_count)
        bias = np.log(np.maximum(all_counts, 1) / np.maximum(class_counts, 1), dtype=np.float32)
    else:
        bias = fit_logit_adjustment(
            logits, valid_labels, class_counts=class_counts, metric=context.metric
        )
    install_head(network, head._replace(bias=head.bias + head.bias.new_tensor(bias)), features)
    # Unless export folds the batch norm into the head, the embeddings are its output.
    embeddings = (
        valid_features if find_head_norm(network) else network.feature_norm.eval()(valid_features)
    )
    outputs = ValidationOutputs(valid_labels, logits + bias, embeddings.numpy(force=True))
    returned_count = min(done_count, _MAX_RETURNED_FEATURE_COUNT)
    return FrozenResult(
        arch=arch,
        network=network.cpu(),
        recipe=replace(FINE_TUNING_RECIPE, name=FROZEN_RECIPE_NAME),
        metric=context.metric,
        class_counts=class_counts,
        images_seen=len(features),
        learning_curve=(),
        scores=compute_smooth_scores(valid_labels, outputs.logits, context.metric),
        validation_outputs=outputs,
        features=all_features[:returned_count].to("cpu", copy=True),
        feature_indices=all_indices[:returned_count],
    )
