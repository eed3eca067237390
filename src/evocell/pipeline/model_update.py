"""Training a model on new data: what it inherits, its refitted head, and old against new."""

import time
from collections.abc import Hashable
from dataclasses import replace
from math import inf
from typing import Any

import numpy as np
import torch

from evocell.core.errors import UsageError
from evocell.core.progress import ProgressObserver
from evocell.core.types import Fidelity
from evocell.data.fingerprints import Indices
from evocell.data.source import Source
from evocell.data.split_names import list_names
from evocell.data.splits import SplitDataset
from evocell.evaluation.comparison import compare_accuracies
from evocell.evaluation.metrics import Predictions
from evocell.exporters.weights import load_network
from evocell.inference.model import Model
from evocell.inference.seen_images import SeenImages
from evocell.networks.registry import build_network
from evocell.pipeline.frozen_model import get_max_head_image_count
from evocell.pipeline.model_inputs import predict_as_deployed
from evocell.pipeline.prepare_training import TrainingSetup
from evocell.pipeline.train_model import transfer_weights
from evocell.pipeline.update_summary import UpdateSummary
from evocell.spaces.base import ImageSpace
from evocell.storage.model_directory import FROZEN_RECIPE_NAME
from evocell.training.batches import to_tensor
from evocell.training.class_imbalance import interleave_classes
from evocell.training.features import iterate_outputs
from evocell.training.job import TrainingResult
from evocell.training.linear_head import LinearHead, fit_logistic_head

_MAX_LISTED_CLASSES = 20
# The head is refitted on this many images of each class even past the deadline.
_MIN_IMAGES_PER_CLASS = 6
# An added class has no trained row to start from, so a sample has this many times its share.
_ADDED_CLASS_WEIGHT = 4


class ModelUpdate:
    """The steps of `train` that apply if it starts from the model `parent`.

    Attributes:
        seen_images: The images that `parent` was trained or validated on.
    """

    def __init__(self, parent: Model, observer: ProgressObserver) -> None:
        self.parent = parent
        self.seen_images = SeenImages.read(parent.path)
        self._observer = observer
        load_network(parent)  # Report corrupt weights before the images are read.

    @property
    def is_frozen(self) -> bool:
        """Whether only the parent's head was fitted."""
        return self.parent.metadata.recipe == FROZEN_RECIPE_NAME

    def list_added_classes(self, classes: tuple[str, ...]) -> tuple[str, ...]:
        return _subtract_classes(classes, self.parent.classes)

    def log_class_changes(self, classes: tuple[str, ...]) -> None:
        """Say which of the parent's classes remain among `classes`, and which are lost."""
        added = self.list_added_classes(classes)
        kept_count = len(classes) - len(added)
        if not added:
            head = "its head"
        elif kept_count:
            names = list_names(added, _MAX_LISTED_CLASSES)
            head = f"its head's rows for {kept_count:,} classes, and new rows for: {names}"
        else:
            head = "a new head"
        self._observer.log_message(f"Fine-tuning {self.parent.path}, with {head}.")
        if forgotten := _subtract_classes(self.parent.classes, classes):
            self._observer.log_message(
                "Warning: the new model will forget the classes that have no images in this data: "
                f"{list_names(forgotten, _MAX_LISTED_CLASSES)}."
            )

    def exclude_seen_images(self, data: SplitDataset) -> SplitDataset:
        """Drop held-out images that the parent has seen under its own, different splits."""
        fingerprints = data.dataset.fingerprints
        valid_indices = self.seen_images.exclude_trained(fingerprints, data.valid_indices)
        test_indices = self.seen_images.exclude_seen(fingerprints, data.test_indices)
        if not len(valid_indices) or not len(test_indices):
            raise UsageError(
                "The model was trained or validated on every image that would be held out; add "
                "new images, or train its architecture from scratch."
            )
        held_out_count = len(data.valid_indices) + len(data.test_indices)
        if len(valid_indices) + len(test_indices) < held_out_count:
            self._observer.log_message(
                "Excluding held-out images that the model was trained or validated on leaves "
                f"{len(valid_indices):,} validation and {len(test_indices):,} test images."
            )
        return replace(data, valid_indices=valid_indices, test_indices=test_indices)

    def refit_head(
        self,
        setup: TrainingSetup,
        space: ImageSpace[Any],
        arch: Hashable,
        budget: Fidelity,
        scored_indices: Indices | None = None,
    ) -> TrainingResult:
        """Return the parent's network, on the CPU, with its head refitted within `budget`.

        The L2 penalty pulls the head toward the parent's rows instead of toward zero, so a sample
        of the images suffices for the known classes. The result has scores on any `scored_indices`.
        """
        deadline = time.monotonic() + (inf if budget.seconds is None else budget.seconds)
        self._observer.start_stage("Refitting the head")
        trainer = setup.context.create_trainer()
        config = trainer.device_config
        class_count = trainer.task.class_count
        with torch.random.fork_rng([]):
            network = build_network(arch, trainer.task, config.kernels).eval()
        classes = setup.data.dataset.classes
        network.load_state_dict(transfer_weights(self.parent, arch, space=space, classes=classes))
        network.to(config.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

        min_count = _MIN_IMAGES_PER_CLASS * class_count
        max_count = min(budget.image_count or inf, get_max_head_image_count(class_count))
        indices = self._order_by_priority(setup.data)[: int(max(min_count, max_count))]
        batches = []
        done_count = 0
        for batch in iterate_outputs(
            trainer,
            network,
            indices,
            lambda images: network.extract_features(network.resize(images)).float(),
        ):
            batches.append(batch)
            done_count += len(batch)
            self._observer.report_progress(done_count / len(indices))
            if time.monotonic() > deadline and done_count >= min_count:
                break

        labels = trainer.get_labels(indices[:done_count])
        class_counts = np.bincount(
            trainer.get_labels(setup.data.train_indices), minlength=class_count
        )
        # During the fit, this offset accounts for the sample's class frequencies.
        target_counts = np.maximum(class_counts, 1) if trainer.metric == "accuracy" else 1
        ratios = np.maximum(np.bincount(labels, minlength=class_count), 1) / target_counts
        offset = to_tensor(np.log(ratios, dtype=np.float32), config.device)
        head = fit_logistic_head(
            torch.cat(batches),
            to_tensor(labels, config.device),
            class_count=class_count,
            prior=LinearHead(network.head.weight.detach(), network.head.bias.detach() + offset),
        )
        network.head.load_state_dict({"weight": head.weight, "bias": head.bias - offset})
        result = TrainingResult(
            arch=arch,
            network=network,
            recipe=replace(setup.recipe, name=FROZEN_RECIPE_NAME),
            metric=trainer.metric,
            class_counts=class_counts,
            images_seen=done_count,
            learning_curve=(),
        )
        if scored_indices is not None:
            with torch.no_grad():
                result = trainer.score(result, scored_indices)
        network.cpu()
        return result

    def summarize(
        self, model: Model, predictions: Predictions, data: SplitDataset, source: Source
    ) -> UpdateSummary:
        """Compare the parent with `model`, whose `predictions` are for `data.test_indices`."""
        added_classes = self.list_added_classes(model.classes)
        is_added = np.isin(np.array(model.classes), added_classes)[predictions.labels]
        is_correct = predictions.is_correct
        comparison = None
        if self.parent.metadata.preprocessing.scale != model.metadata.preprocessing.scale:
            self._observer.log_message(
                f"The intensity scale of {self.parent.path} does not suit these images, so the "
                "fine-tuned model has its own."
            )
        elif not is_added.all():
            self._observer.start_stage(f"Testing {self.parent.path}")
            indices = data.test_indices[~is_added]
            parent_predictions = predict_as_deployed(self.parent, data.dataset, indices, source)
            comparison = compare_accuracies(is_correct[~is_added], parent_predictions.is_correct)
        return UpdateSummary(
            parent=str(self.parent.path),
            added_classes=added_classes,
            forgotten_classes=_subtract_classes(self.parent.classes, model.classes),
            comparison=comparison,
            added_class_accuracy=float(is_correct[is_added].mean()) if is_added.any() else None,
        )

    def _order_by_priority(self, data: SplitDataset) -> Indices:
        """Order the training images so that a prefix has every class, and new images first."""
        dataset = data.dataset
        new_indices = self.seen_images.exclude_trained(dataset.fingerprints, data.train_indices)
        indices = data.train_indices
        indices = np.concatenate([new_indices, indices[~np.isin(indices, new_indices)]])
        indices = interleave_classes(indices, dataset.labels[indices])
        is_added_class = np.isin(np.array(dataset.classes), self.parent.classes, invert=True)
        is_added = is_added_class[dataset.labels[indices]]
        ranks = np.where(
            is_added,
            np.cumsum(is_added) / max(1, _ADDED_CLASS_WEIGHT * is_added_class.sum()),
            np.cumsum(~is_added) / max(1, np.sum(~is_added_class)),
        )
        return np.asarray(indices[np.argsort(ranks, kind="stable")])


def _subtract_classes(classes: tuple[str, ...], others: tuple[str, ...]) -> tuple[str, ...]:
    excluded = set(others)
    return tuple(name for name in classes if name not in excluded)
