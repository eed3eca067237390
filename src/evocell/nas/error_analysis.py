"""A model's confusion counts and most confident errors on held-out images, for the report."""

import time
from collections.abc import Iterator
from contextlib import suppress
from math import inf

import numpy as np
from numpy.typing import NDArray

from evocell.data.dataset import ImageDataset
from evocell.data.fingerprints import Indices
from evocell.data.resizing import resize_images
from evocell.data.source import Source
from evocell.evaluation.metrics import Predictions
from evocell.inference.model import Model
from evocell.pipeline.thumbnails import encode_thumbnails
from evocell.storage.error_analysis import ActivationMap, ErrorAnalysis, Misclassification

_MAX_MISCLASSIFICATIONS = 12


def analyze_errors(
    predictions: Predictions,
    dataset: ImageDataset,
    indices: Indices,
    *,
    source: Source,
    explained_model: Model | None,
    deadline: float = inf,
) -> ErrorAnalysis:
    """Summarize `predictions`.

    Args:
        predictions: A model's output for the images at `indices`.
        dataset: The decoded images.
        indices: Indices into `dataset`.
        source: What `dataset` was decoded from.
        explained_model: That model, if class activation maps are to be computed.
        deadline: The value of `time.monotonic` after which no original file is read and no
            activation map is computed.
    """
    labels, predicted_labels = predictions.labels, predictions.predicted_labels
    pairs = np.column_stack([labels, predicted_labels])
    unique_pairs, counts = np.unique(pairs, axis=0, return_counts=True)
    errors = np.flatnonzero(labels != predicted_labels)
    errors = errors[np.argsort(-predictions.probabilities[errors], kind="stable")]
    errors = errors[:_MAX_MISCLASSIFICATIONS]
    thumbnails = encode_thumbnails(dataset, indices[errors], source, deadline)
    misclassifications = [
        Misclassification(
            name=dataset.names[indices[position]],
            label=int(labels[position]),
            predicted_label=int(predicted_labels[position]),
            probability=float(predictions.probabilities[position]),
            jpeg_base64=thumbnail,
        )
        for position, thumbnail in zip(errors, thumbnails, strict=True)
    ]
    activation_maps: list[ActivationMap] = []
    if explained_model and len(errors) and time.monotonic() < deadline:
        task = explained_model.task
        pixels = resize_images(dataset.pixels, indices[errors], task.height, task.width)
        # A plugin's network need not be differentiable in its input; the search must still end.
        with suppress(RuntimeError):
            activation_maps += _iterate_activation_maps(
                explained_model, pixels, predicted_labels[errors].tolist(), deadline
            )
    return ErrorAnalysis(
        confusion=np.column_stack([unique_pairs, counts]).tolist(),
        misclassifications=misclassifications,
        activation_maps=activation_maps,
    )


def _iterate_activation_maps(
    model: Model, pixels: NDArray[np.uint8], labels: list[int], deadline: float
) -> Iterator[ActivationMap]:
    """Yield the map of each image and label, until `deadline` or an image that has none."""
    # Slow to import, and `report` needs them only with data.
    import torch

    from evocell.exporters.weights import load_network
    from evocell.networks.activation_maps import compute_activation_map

    network = load_network(model).requires_grad_(False)
    for image, label in zip(torch.from_numpy(pixels), labels, strict=True):
        contributions = compute_activation_map(network, image.permute(2, 0, 1) / 255, label)
        if contributions is None:
            return
        yield ActivationMap.from_contributions(contributions.numpy())
        if time.monotonic() > deadline:
            return
