"""A trained model, loaded from its directory."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from evocell.core.errors import PACKAGE_PREFIX, UsageError
from evocell.core.types import Cost, PathLike
from evocell.data.dataset import ImageDataset
from evocell.data.fingerprints import Indices
from evocell.data.labels import match_labels
from evocell.data.native_image import ImageWarning
from evocell.data.pixels import describe_unused_frames
from evocell.evaluation.calibration import compute_probabilities
from evocell.evaluation.metrics import Predictions
from evocell.evaluation.novelty import NoveltyDetector
from evocell.evaluation.operating_point import PrecisionCurve
from evocell.inference.held_out_predictions import HeldOutPredictions
from evocell.inference.input_decoder import InputDecoder
from evocell.inference.novelty_file import read_novelty_detector
from evocell.inference.prediction import Prediction, check_top_k, create_predictions
from evocell.inference.runtime import (
    NetworkOutputs,
    OnnxRunner,
    Runner,
    add_embedding_output,
    measure_latency,
)
from evocell.inference.seen_images import SeenImages
from evocell.storage.model_directory import (
    HELD_OUT_FILE,
    MODEL_METADATA_FILE,
    ONNX_FILE,
    ModelMetadata,
    make_corrupt_file_error,
)

if TYPE_CHECKING:
    import torch

# Bounds the memory of the logits and embeddings of a data set.
_CHUNK_SIZE = 1_024
_MAX_LISTED_CLASSES = 10
_MAX_IMAGE_WARNINGS = 5
_UNKNOWN_TRAINING_SET_NOTE = (
    "The export is outside its model directory, so copies of its training images cannot be "
    "excluded, and would make the score too high."
)


class Model:
    """A trained classifier. It runs on onnxruntime or LiteRT, and does not import torch.

    Use `evocell.load` to open one.

    Attributes:
        path: The model directory, or the export that was opened.
        metadata: The full content of `model.json`.
        arch: The architecture in text form.
        classes: The class names, in the order of the logits.
        task: The input shape and the number of classes.
        macs: The multiply-accumulate operations per image.
        params: The number of parameters.
        latency_ms: The time for one image on the search's target, or on the training machine.
        is_latency_estimated: Whether `latency_ms` comes from a device profile.
        cost: `macs`, `params` and `latency_ms` as one value, with any sizes that were measured.
        metric: The metric that the model was selected for: "accuracy", "balanced" or "f1".
        valid_accuracy: The accuracy on the validation set, from 0 to 1.
        valid_score: The value of `metric` on the validation set.
        test_accuracy: The accuracy on the test set, or None if the model was not tested.
        test_score: The value of `metric` on the test set, or None if the model was not tested.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        self._set_metadata(ModelMetadata.read(self.path / MODEL_METADATA_FILE))

    def _set_metadata(self, metadata: ModelMetadata) -> None:
        self.metadata = metadata
        self.arch = self.metadata.arch
        self.classes = self.metadata.classes
        self.task = self.metadata.task.to_task()
        self.macs = self.metadata.macs
        self.params = self.metadata.params
        self.latency_ms = self.metadata.latency_ms
        deployment = self.metadata.deployment
        self.is_latency_estimated = bool(deployment and deployment.latency_source.is_estimate)
        sizes = (deployment.file_bytes, deployment.memory_bytes) if deployment else ()
        self.cost = Cost(self.macs, self.params, self.latency_ms, *sizes)
        self.metric = self.metadata.metric
        self.valid_accuracy = self.metadata.valid_accuracy
        self.valid_score = self.metadata.valid_score
        self.test_accuracy = self.metadata.test_accuracy
        self.test_score = self.metadata.test_score

    def __repr__(self) -> str:
        return (
            f"Model({str(self.path)!r}, macs={self.macs}, valid_accuracy={self.valid_accuracy:.4f})"
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the path, architecture, costs and scores, as `--json` prints them."""
        return {
            "path": str(self.path),
            "arch": self.arch,
            "macs": self.macs,
            "params": self.params,
            "latency_ms": self.latency_ms,
            "valid_accuracy": self.valid_accuracy,
            "test_accuracy": self.test_accuracy,
            "metric": self.metric,
            "valid_score": self.valid_score,
            "test_score": self.test_score,
            "deployment": self.metadata.deployment and self.metadata.deployment.model_dump(),
        }

    def predict(
        self, *images: Any, top_k: int = 1, min_precision: float | None = None
    ) -> list[Prediction]:
        """Classify images. They are resized and converted to the model's input.

        Args:
            *images: Each is a file, a directory (searched recursively), a zip or tar archive, a
                Pillow image, an array, or a batch or list of those.
            top_k: The number of most probable classes to list in each prediction.
            min_precision: The fraction of correct predictions to ensure among those that do not
                have `needs_review`. If the model's test images cannot establish it, all have.

        Returns:
            One prediction per image, in order. An image gets a warning and no label if it cannot
            be decoded, is too large, is all no data, or has another bit depth or band count than
            the training images.

        Raises:
            UsageError: A path does not exist or contains no images, no image can be used, or
                `top_k` or `min_precision` is out of range.
        """
        check_top_k(top_k)
        threshold = None
        if min_precision is not None:
            threshold = self.read_held_out_predictions().fit_threshold(min_precision)
        predictions: list[Prediction] = []
        for paths, outputs in self._iterate_outputs(images):
            predictions += create_predictions(
                paths,
                compute_probabilities(outputs.logits),
                self._compute_novelty_scores(outputs),
                classes=self.classes,
                top_k=top_k,
                threshold=threshold,
            )
        return predictions

    def compute_logits(self, *images: Any) -> NDArray[np.float32]:
        """Return the calibrated logits of `images`, shape (image_count, class_count).

        `images` are as for `predict`. The row of an image that cannot be used is NaN.
        """
        chunks = [outputs.logits for _, outputs in self._iterate_outputs(images)]
        return np.concatenate([self._nan_outputs.logits[:0], *chunks])

    def compute_embeddings(self, *images: Any) -> NDArray[np.float32]:
        """Return the input of the linear head for `images`, shape (image_count, feature_count).

        `images` are as for `predict`. The row of an image that cannot be used is NaN.
        """
        if not self._nan_outputs.embeddings.size:
            raise UsageError(
                f"{self.path / ONNX_FILE} does not name its embeddings; recreate it with export."
            )
        chunks = [outputs.embeddings for _, outputs in self._iterate_outputs(images)]
        return np.concatenate([self._nan_outputs.embeddings[:0], *chunks])

    def to_torch(self) -> torch.nn.Module:
        """Return a new torch module in evaluation mode, with the same logits as `model.onnx`.

        It takes float32 images of shape (batch, channel, height, width), with values from 0 to 1.
        For a model of deep images, those are the values after the intensity scale.
        """
        from evocell.exporters.weights import load_calibrated_network  # Imports torch.

        return load_calibrated_network(self)

    def read_precision_curve(self) -> PrecisionCurve | None:
        """Return precision against coverage on the test split, or None if it is not stored."""
        if not (self.path / HELD_OUT_FILE).exists():
            return None
        return HeldOutPredictions.read(self.path).compute_curve()

    def select_unseen_images(self, dataset: ImageDataset) -> tuple[Indices, int, tuple[str, ...]]:
        """Select the images of `dataset` that can be scored without data leakage.

        These are the test split, or all images if there is none, without duplicates of the
        model's training and validation images. If that leaves nothing, the validation images are
        selected and a warning is added.

        Returns:
            The selected indices, the number of excluded images, and warnings.

        Raises:
            UsageError: All of the images are in the model's training set.
        """
        seen_images = self._read_seen_images()
        notes = dataset.warnings
        test_indices = dataset.get_provided_test_indices()
        indices = test_indices if len(test_indices) else np.arange(len(dataset.labels))
        if seen_images is None:
            return indices, 0, (*notes, _UNKNOWN_TRAINING_SET_NOTE)
        unseen_indices = seen_images.exclude_seen(dataset.fingerprints, indices)
        if not len(unseen_indices):
            unseen_indices = seen_images.exclude_trained(dataset.fingerprints, indices)
            notes += ("These are the model's validation images, so the score may be too high.",)
        if not len(unseen_indices):
            raise UsageError(
                f"The model was trained on all {len(indices):,} of these images; "
                "pass images outside its training set."
            )
        return unseen_indices, len(indices) - len(unseen_indices), notes

    def select_known_classes(self, dataset: ImageDataset, indices: Indices) -> Indices:
        """Return those `indices` whose class the model has.

        Raises:
            UsageError: There are none.
        """
        known_indices = indices[self.map_labels(dataset, indices) >= 0]
        if len(known_indices):
            return known_indices
        new_class = dataset.classes[dataset.labels[indices[0]]]
        known_classes = ", ".join(self.classes[:_MAX_LISTED_CLASSES])
        if len(self.classes) > _MAX_LISTED_CLASSES:
            known_classes += ", ..."
        raise UsageError(
            f"The model has no class {new_class!r}, which occurs in {dataset.name}; "
            f"pass unseen images of its classes: {known_classes}. To see which images it marks as "
            "unknown, use predict."
        )

    def map_labels(self, dataset: ImageDataset, indices: Indices) -> NDArray[np.int64]:
        """Return the labels at `indices` as indices into `self.classes`; -1 if it lacks one."""
        index_by_name = {name: index for index, name in enumerate(self.classes)}
        matches = match_labels(dataset.classes, self.classes)
        model_indices = np.array(
            [index_by_name[matches[name]] if name in matches else -1 for name in dataset.classes]
        )
        return np.asarray(model_indices[dataset.labels[indices]])

    def predict_dataset(self, dataset: ImageDataset, indices: Indices) -> Predictions:
        """Classify the images at `indices` of a `dataset` that has the model's input shape."""
        labels = self.map_labels(dataset, indices)

        def predict_chunk(start: int) -> Predictions:
            chunk = slice(start, start + _CHUNK_SIZE)
            outputs = self._runner.compute_outputs(dataset.pixels, indices[chunk])
            return Predictions(
                labels=labels[chunk],
                predicted_labels=outputs.logits.argmax(axis=1),
                probabilities=compute_probabilities(outputs.logits).max(axis=1),
                novelty_scores=self._compute_novelty_scores(outputs),
            )

        return Predictions.concatenate(map(predict_chunk, range(0, len(indices), _CHUNK_SIZE)))

    def measure_latency(self) -> float:
        """Return the median milliseconds for one image on this machine, with one thread."""
        with _report_corrupt_file(self.path / ONNX_FILE):
            return measure_latency(self.path / ONNX_FILE)

    def read_held_out_predictions(self) -> HeldOutPredictions:
        """Return the results on the test split; raise `UsageError` if they are not stored."""
        return HeldOutPredictions.read(self.path)

    def _read_seen_images(self) -> SeenImages | None:
        return SeenImages.read(self.path)

    @cached_property
    def _runner(self) -> Runner:
        file = self.path / self.metadata.deployed_file_name
        with _report_corrupt_file(file):
            onnx_model = file.read_bytes()
            if self.metadata.detects_unknown_images:
                return OnnxRunner(add_embedding_output(onnx_model))
            # The embeddings of a format 1 model have no fixed name until it is exported again.
            with suppress(Exception):
                return OnnxRunner(add_embedding_output(onnx_model))
            return OnnxRunner(onnx_model)

    @cached_property
    def _novelty_detector(self) -> NoveltyDetector | None:
        return read_novelty_detector(self.path, self.metadata)

    @cached_property
    def _nan_outputs(self) -> NetworkOutputs:
        """The outputs for one image that cannot be used: NaN, in the shapes of real outputs."""
        pixels = np.zeros((1, self.task.height, self.task.width, self.task.channels), np.uint8)
        return NetworkOutputs(*(array * np.nan for array in self._runner.compute_outputs(pixels)))

    def _compute_novelty_scores(self, outputs: NetworkOutputs) -> NDArray[np.float32]:
        if detector := self._novelty_detector:
            return detector.compute_scores(*outputs)
        return np.full(len(outputs.logits), np.nan, np.float32)

    def _iterate_outputs(self, images: Any) -> Iterator[tuple[list[str | None], NetworkOutputs]]:
        """Yield the paths and outputs of each chunk of `images`; then report unusable images."""
        decoder = InputDecoder(self.task, self.metadata.preprocessing)
        problems: list[str] = []
        multi_frame_names: list[str] = []
        unreadable_names: list[str] = []
        has_usable_image = False
        for inputs, decoded in decoder.decode_chunks(images):
            problems += [result.problem for result in decoded if result.problem]
            for input_image, result in zip(inputs, decoded, strict=True):
                if result.has_unused_frames:
                    multi_frame_names.append(input_image.path or "an image in memory")
                if result.pixels is not None:
                    has_usable_image = True
                elif not result.problem:
                    unreadable_names.append(input_image.path or "The input")
            paths = [input_image.path for input_image in inputs]
            yield paths, self._compute_outputs([result.pixels for result in decoded])
        if problems and not has_usable_image:
            raise UsageError(problems[0])
        if unreadable_names and not has_usable_image:
            raise UsageError(
                f"{unreadable_names[0]} cannot be read as an image; pass an intact image file, "
                "such as a JPEG or PNG, or a directory or a zip or tar archive of them."
            )
        _warn_about_images(problems, unreadable_names, multi_frame_names)

    def _compute_outputs(self, images: list[NDArray[np.uint8] | None]) -> NetworkOutputs:
        """Return one row per entry of `images`, which is NaN for None."""
        usable_images = [pixels for pixels in images if pixels is not None]
        if len(usable_images) == len(images):
            return self._runner.compute_outputs(np.stack(usable_images))
        outputs = NetworkOutputs(*(row.repeat(len(images), axis=0) for row in self._nan_outputs))
        if usable_images:
            is_usable = [pixels is not None for pixels in images]
            usable_outputs = self._runner.compute_outputs(np.stack(usable_images))
            outputs.logits[is_usable], outputs.embeddings[is_usable] = usable_outputs
        return outputs


def _warn_about_images(
    problems: list[str], unreadable_names: list[str], multi_frame_names: list[str]
) -> None:
    messages = problems[:_MAX_IMAGE_WARNINGS]
    if remaining_count := len(problems) - len(messages):
        messages.append(f"{remaining_count:,} more images are refused or out of range.")
    if unreadable_names:
        other_count = len(unreadable_names) - 1
        others = f" and {other_count:,} more" if other_count else ""
        messages.append(f"{unreadable_names[0]}{others} cannot be read as an image.")
    if multi_frame_names:
        messages.append(describe_unused_frames(len(multi_frame_names), multi_frame_names[0]))
    for message in messages:
        warnings.warn(message, ImageWarning, skip_file_prefixes=(PACKAGE_PREFIX,))


@contextmanager
def _report_corrupt_file(onnx_file: Path) -> Iterator[None]:
    """Convert any error into a `UsageError` that names `onnx_file`."""
    try:
        yield
    except Exception as error:  # onnxruntime's errors have no common base class
        raise make_corrupt_file_error(onnx_file) from error
