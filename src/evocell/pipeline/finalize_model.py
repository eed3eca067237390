"""The last step of the pipeline: export and calibrate a trained network, and test it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch

from evocell.backbones.backbone import Backbone
from evocell.core.types import Metric, ValidationScores
from evocell.data.resizing import resize_images
from evocell.data.source import Source
from evocell.data.splits import SplitDataset
from evocell.evaluation.calibration import fit_temperature
from evocell.evaluation.metrics import (
    Predictions,
    compute_calibration_error,
    compute_validation_scores,
)
from evocell.evaluation.novelty import fit_novelty_detector
from evocell.evaluation.operating_point import get_confidences
from evocell.exporters.input_scale import add_input_scale
from evocell.exporters.onnx import build_inference_network, export_onnx
from evocell.exporters.outputs import add_model_metadata, finalize_outputs
from evocell.inference.array_files import write_arrays
from evocell.inference.held_out_predictions import HeldOutPredictions
from evocell.inference.model import Model
from evocell.inference.model_card import write_model_card
from evocell.inference.runtime import OnnxRunner, add_embedding_output, measure_latency_distribution
from evocell.inference.seen_images import SeenImages
from evocell.networks.classifier import Classifier
from evocell.pipeline.gpu_scoring import GpuRunner, should_score_on_gpu
from evocell.pipeline.model_inputs import predict_as_deployed
from evocell.spaces.base import ImageSpace
from evocell.storage.artifacts import Artifact
from evocell.storage.files import write_atomically
from evocell.storage.model_directory import (
    HELD_OUT_FILE,
    INT8_FILE,
    LITERT_FILE,
    LITERT_INT8_FILE,
    MODEL_METADATA_FILE,
    NOVELTY_FILE,
    ONNX_FILE,
    WEIGHTS_FILE,
    BackboneCredit,
    ModelMetadata,
    StoredTask,
)
from evocell.training.job import TrainingResult, ValidationOutputs

_VALIDATION_CHUNK_SIZE = 1_024
# The temperature and the novelty score are fitted on this many chunks.
_CALIBRATION_CHUNK_COUNT = 2
# The files of an earlier model in the same directory that a new one may not overwrite.
_STALE_FILES = (
    MODEL_METADATA_FILE,
    INT8_FILE,
    LITERT_FILE,
    LITERT_INT8_FILE,
    NOVELTY_FILE,
    HELD_OUT_FILE,
)


@dataclass(frozen=True, kw_only=True)
class ModelWriter:
    """Writes model directories for the networks of one command.

    Attributes:
        space: The networks' space.
        data: The splits that they were trained on.
        latency_threads: The onnxruntime thread count for measuring latency.
        teacher_name: The file name of the distillation teacher, if any.
        inherited_images: The images seen by the model that they were fine-tuned from, if any.
        backbone: The pretrained network that they are a part of, if any.
        valid_image_count: The number of images behind the scores that a result already has.
        device: The setting `device`. If it allows a GPU, that validates large networks.
    """

    space: ImageSpace[Any]
    data: SplitDataset
    latency_threads: int = 1
    teacher_name: str | None = None
    inherited_images: SeenImages | None = None
    backbone: BackboneCredit | None = None
    valid_image_count: int | None = None
    device: str = "cpu"

    def write(self, directory: Path, result: TrainingResult) -> Model:
        """Export `result` to `directory`, calibrated and scored on the validation split.

        Scores and outputs that `result` already has are used, which saves a forward pass.
        """
        task = self.space.get_input_task(result.arch)
        dataset = self.data.dataset
        state = result.network.state_dict()
        weights = {name: tensor.cpu().contiguous() for name, tensor in state.items()}
        network = build_inference_network(result.arch, task, weights)
        graph = export_onnx(network, task, dataset.classes)
        graph = add_input_scale(graph, dataset.preprocessing.graph_scale)
        if result.scores and result.validation_outputs:
            scores = ValidationScores(result.scores.accuracy, result.scores.score)
            outputs = result.validation_outputs
        else:
            scores, outputs = self._validate_graph(graph, network, result)
        temperature = fit_temperature(outputs.logits, outputs.labels)
        detector = fit_novelty_detector(outputs.logits / temperature, outputs.embeddings)

        directory.mkdir(parents=True, exist_ok=True)
        for stale_file in _STALE_FILES:
            (directory / stale_file).unlink(missing_ok=True)
        write_atomically(directory / WEIGHTS_FILE, safetensors.torch.save(weights))
        if detector:
            write_arrays(directory / NOVELTY_FILE, vars(detector))
        self._get_seen_images().write(directory)

        cost = self.space.compute_cost(result.arch)
        graph = finalize_outputs(graph, temperature)
        latency = measure_latency_distribution(graph, self.latency_threads)
        metadata = ModelMetadata(
            space=self.space.name,
            arch=self.space.to_text(result.arch),
            task=StoredTask.from_task(task),
            preprocessing=dataset.preprocessing,
            classes=dataset.classes,
            macs=cost.macs,
            params=cost.params,
            recipe=result.recipe.name,
            images_seen=result.images_seen,
            latency_ms=latency.median_ms,
            latency_spread_ms=latency.spread_ms,
            latency_threads=self.latency_threads,
            metric=result.metric,
            valid_accuracy=scores.accuracy,
            valid_score=scores.score,
            valid_images=self.valid_image_count,
            temperature=temperature,
            calibration_images=len(outputs.labels),
            detects_unknown_images=detector is not None,
            curve=result.learning_curve,
            teacher=self.teacher_name,
            from_weights=self.inherited_images is not None,
            backbone=self.backbone,
        )
        onnx_file = directory / ONNX_FILE
        write_atomically(onnx_file, add_model_metadata(graph, metadata))
        artifact = Artifact.from_path(onnx_file, directory, format="onnx", precision="float32")
        _write_metadata(directory, metadata.model_copy(update={"artifacts": (artifact,)}))
        return Model(directory)

    def _validate_graph(
        self, graph: bytes, network: Classifier, result: TrainingResult
    ) -> tuple[ValidationScores, ValidationOutputs]:
        """Return the scores on the validation split, and the outputs on a sample of it."""
        dataset, indices = self.data.dataset, self.data.valid_indices
        macs = self.space.compute_cost(result.arch).macs
        if should_score_on_gpu(self.device, macs=macs, image_count=len(indices)):
            runner: OnnxRunner = GpuRunner(graph, network)
        else:
            runner = OnnxRunner(add_embedding_output(finalize_outputs(graph, temperature=1)))
        _, height, width = runner.image_shape
        predicted_labels = []
        samples: list[ValidationOutputs] = []
        for chunk in np.array_split(indices, 1 + len(indices) // _VALIDATION_CHUNK_SIZE):
            outputs = runner.compute_outputs(resize_images(dataset.pixels, chunk, height, width))
            predicted_labels.append(outputs.logits.argmax(axis=1))
            if len(samples) < _CALIBRATION_CHUNK_COUNT:
                samples.append(ValidationOutputs(dataset.labels[chunk], *outputs))
        labels = dataset.labels[indices]
        scores = compute_validation_scores(labels, np.concatenate(predicted_labels), result.metric)
        return scores, ValidationOutputs(*map(np.concatenate, zip(*samples, strict=True)))

    def _get_seen_images(self) -> SeenImages:
        seen = SeenImages(*self.data.seen_signatures)
        return seen.merge(self.inherited_images) if self.inherited_images else seen


def get_backbone_credit(backbone: Backbone) -> BackboneCredit:
    return BackboneCredit(
        name=backbone.name, license=backbone.license, pretraining_data=backbone.pretraining_data
    )


def record_test_scores(model: Model, data: SplitDataset, source: Source) -> Predictions:
    """Score `model` on the test split, and add the results to its directory.

    This is the only function through which `search` and `train` predict on test images.
    """
    predictions = predict_as_deployed(model, data.dataset, data.test_indices, source)
    scores = compute_validation_scores(
        predictions.labels, predictions.predicted_labels, model.metric
    )
    test_fields = {
        "test_accuracy": scores.accuracy,
        "test_score": scores.score,
        "test_images": len(data.test_indices),
        "test_class_counts": np.bincount(predictions.labels, minlength=len(model.classes)).tolist(),
        "test_calibration_error": compute_calibration_error(
            predictions.probabilities, predictions.is_correct
        ),
    }
    HeldOutPredictions(
        digests=data.dataset.fingerprints["digest"][data.test_indices],
        confidences=get_confidences(predictions.probabilities, predictions.is_unknown),
        is_correct=predictions.is_correct,
    ).write(model.path)
    _write_metadata(model.path, model.metadata.model_copy(update=test_fields))
    return predictions


def count_scored_images(data: SplitDataset, metric: Metric) -> int:
    """Return how many images are scored after training, for reserving time."""
    # Images for the logit adjustment count twice, because torch is slower than onnxruntime.
    adjustment_count = 0 if metric == "accuracy" else 2 * len(data.sample_valid_indices())
    return len(data.valid_indices) + len(data.test_indices) + adjustment_count


def _write_metadata(directory: Path, metadata: ModelMetadata) -> None:
    write_model_card(directory, metadata)
    metadata.write(directory / MODEL_METADATA_FILE)
