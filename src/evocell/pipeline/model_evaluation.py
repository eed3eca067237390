"""The `evaluate` command: a model's results on the labeled images that it has not seen."""

from dataclasses import replace
from math import isfinite
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evocell.core.errors import UsageError
from evocell.core.progress import ProgressObserver
from evocell.data.dataset import ImageDataset
from evocell.data.source import Source
from evocell.evaluation.comparison import compare_accuracies
from evocell.evaluation.metrics import OperatingPoint
from evocell.evaluation.operating_point import get_confidences
from evocell.inference.held_out_predictions import HeldOutPredictions
from evocell.inference.model import Model
from evocell.pipeline.model_inputs import predict_as_deployed
from evocell.pipeline.prepare_data import decode_for_model, get_decoding_task

_MAX_LISTED_CLASSES = 5


class ModelEvaluation:
    """Runs `model` on the images of `source` that `Model.select_unseen_images` selects.

    `dataset` is the result of `decode_for_model`, if the caller already has it.

    Attributes:
        scores: The scores on those of the model's classes.
        scored_indices: The indices of those images in the data set.
        scored_predictions: Their predictions.
    """

    def __init__(
        self,
        model: Model,
        source: Source,
        observer: ProgressObserver,
        dataset: ImageDataset | None = None,
    ) -> None:
        self._model = model
        if dataset is None:
            task = get_decoding_task(source, model.task)
            dataset = decode_for_model(model, source, task, observer)
        indices, excluded_count, notes = model.select_unseen_images(dataset)
        known_indices = model.select_known_classes(dataset, indices)
        observer.start_stage(f"Running {model.path.name} on {len(indices):,} images")
        self._predictions = predict_as_deployed(model, dataset, indices, source)
        self._is_scored = np.isin(indices, known_indices)
        self._source_indices = dataset.source_indices[indices]
        self._digests = dataset.fingerprints["digest"][indices]
        self._names = [dataset.names[index] for index in indices]
        self._label_names = np.array(dataset.classes, object)[dataset.labels[indices]]
        self._extra_columns: dict[str, list[Any]] = {}
        self.scored_indices = indices[self._is_scored]
        self.scored_predictions = self._predictions.select(self._is_scored)
        scores = self.scored_predictions.compute_scores(model.classes)
        self.scores = replace(scores, left_out=excluded_count, notes=notes)
        if not self._is_scored.all():
            self._add_note(self._describe_new_classes())

    def add_comparison(self, baseline: ModelEvaluation) -> None:
        """Compare with `baseline`, an evaluation on the same source, on the images both scored."""
        _, positions, baseline_positions = np.intersect1d(
            self._source_indices, baseline._source_indices, return_indices=True
        )
        is_paired = self._is_scored[positions] & baseline._is_scored[baseline_positions]
        if not is_paired.any():
            raise UsageError(
                f"No image can be scored by both the model and compare (--compare) "
                f"{baseline._model.path}; pass unseen images of their common classes."
            )
        comparison = compare_accuracies(
            self._predictions.is_correct[positions[is_paired]],
            baseline._predictions.is_correct[baseline_positions[is_paired]],
        )
        for note in baseline.scores.notes:
            if note not in self.scores.notes:
                self._add_note(f"For {baseline._model.path}: {note}")
        self.scores = replace(self.scores, comparison=comparison)
        labels = np.full(len(self._names), None)
        labels[positions] = baseline._get_predicted_names()[baseline_positions]
        self._extra_columns["baseline_predicted_label"] = labels.tolist()

    def add_operating_point(self, held_out: HeldOutPredictions, min_precision: float) -> None:
        """Apply the threshold that the model's test results `held_out` give for `min_precision`."""
        threshold = held_out.fit_threshold(min_precision)
        thresholds = np.full(len(self._digests), threshold)
        is_test_image = np.isin(self._digests, held_out.digests)
        if isfinite(threshold) and is_test_image.any():
            test_digests = self._digests[is_test_image]
            thresholds[is_test_image] = held_out.cross_fit_thresholds(test_digests, min_precision)
            self._add_note(
                f"{len(test_digests):,} of these images also set the threshold, so the result is "
                "cross-validated."
            )
        predictions = self._predictions
        confidences = get_confidences(predictions.probabilities, predictions.is_unknown)
        is_accepted = confidences >= thresholds
        is_correct = predictions.is_correct[is_accepted & self._is_scored]
        point = OperatingPoint(
            min_precision=min_precision,
            threshold=threshold if isfinite(threshold) else None,
            coverage=len(is_correct) / self.scores.images,
            precision=float(is_correct.mean()) if len(is_correct) else None,
        )
        self.scores = replace(self.scores, operating_point=point)
        self._extra_columns["needs_review"] = (~is_accepted).tolist()

    def list_records(self) -> list[dict[str, Any]]:
        """Return each image's result by column name, including images of other classes."""
        predictions = self._predictions
        columns = {
            "path": self._names,
            "label": self._label_names.tolist(),
            "predicted_label": self._get_predicted_names().tolist(),
            "probability": predictions.probabilities.tolist(),
            "is_correct": predictions.is_correct.tolist(),
        }
        if self._model.metadata.detects_unknown_images:
            columns["novelty_score"] = predictions.novelty_scores.tolist()
            columns["is_unknown"] = predictions.is_unknown.tolist()
        columns |= self._extra_columns
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def _get_predicted_names(self) -> NDArray[np.object_]:
        classes = np.array(self._model.classes, np.object_)
        return np.asarray(classes[self._predictions.predicted_labels])

    def _add_note(self, note: str) -> None:
        self.scores = replace(self.scores, notes=(*self.scores.notes, note))

    def _describe_new_classes(self) -> str:
        is_new = ~self._is_scored
        names = sorted(set(self._label_names[is_new]))
        listing = ", ".join(map(repr, names[:_MAX_LISTED_CLASSES]))
        if len(names) > _MAX_LISTED_CLASSES:
            listing += f" and {len(names) - _MAX_LISTED_CLASSES:,} more"
        note = f"Not scored: {is_new.sum():,} images of classes that the model lacks ({listing})."
        if self._model.metadata.detects_unknown_images:
            note += f" It marks {self._predictions.is_unknown[is_new].mean():.0%} of them unknown."
        return note
