"""Running a model whose input size differs from that at which the data set was decoded."""

from collections.abc import Iterator
from dataclasses import replace
from math import ceil

import numpy as np

from evocell.core.errors import UsageError
from evocell.core.types import Task
from evocell.data.dataset import ImageDataset, load_images
from evocell.data.fingerprints import Indices
from evocell.data.resizing import resize_images
from evocell.data.source import Source
from evocell.evaluation.metrics import Predictions
from evocell.inference.model import Model

_MAX_CHUNK_BYTES = 128 * 2**20
# The time to decode an image file, per pixel, on one core.
_DECODING_SECONDS_PER_PIXEL = 1e-8
# The time to resize an image, per output pixel, on two cores.
_RESIZING_SECONDS_PER_PIXEL = 8e-9


def predict_as_deployed(
    model: Model, dataset: ImageDataset, indices: Indices, source: Source
) -> Predictions:
    """Classify the images at `indices` from the same pixels as `predict` would give `model`.

    Resizing twice would give other pixels, so images are decoded again from `source` if needed.
    """
    task = model.task
    if dataset.pixels.shape[1:3] == (task.height, task.width):
        return model.predict_dataset(dataset, indices)
    order = np.argsort(indices)
    predictions = Predictions.concatenate(
        model.predict_dataset(chunk, np.arange(len(chunk.labels)))
        for chunk in _iterate_chunks(dataset, indices[order], source, task)
    )
    return predictions.select(np.argsort(order))


def estimate_decoding_seconds(dataset: ImageDataset, indices: Indices) -> float:
    """Return the time that `predict_as_deployed` may need to prepare the images."""
    if _has_original_pixels(dataset, indices):
        return 0.0
    pixel_count = dataset.original_shapes[indices, :2].astype(np.float64).prod(axis=1).sum()
    return float(pixel_count * _DECODING_SECONDS_PER_PIXEL)


def estimate_resizing_seconds(task: Task, image_count: int) -> float:
    """Return the time to resize `image_count` decoded images to the input size of `task`."""
    return _RESIZING_SECONDS_PER_PIXEL * task.height * task.width * image_count


def _has_original_pixels(dataset: ImageDataset, indices: Indices) -> bool:
    has_original_size = (dataset.original_shapes[indices, :2] == dataset.pixels.shape[1:3]).all()
    return bool(has_original_size and not dataset.is_deep[indices].any())


def _iterate_chunks(
    dataset: ImageDataset, sorted_indices: Indices, source: Source, task: Task
) -> Iterator[ImageDataset]:
    """Yield data sets with the pixels and labels of `sorted_indices`, at the size of `task`."""
    byte_count = len(sorted_indices) * task.height * task.width * task.channels
    chunk_count = min(len(sorted_indices), ceil(byte_count / _MAX_CHUNK_BYTES))
    for indices in np.array_split(sorted_indices, chunk_count):
        if _has_original_pixels(dataset, indices):
            pixels = resize_images(dataset.pixels, indices, task.height, task.width)
        else:
            pixels = load_images(
                source.select_examples(dataset.source_indices[indices].tolist()),
                task.height,
                task.width,
                channels=task.channels,
                preprocessing=dataset.preprocessing,
            ).pixels
        if len(pixels) != len(indices):
            raise UsageError(f"{dataset.name} changed while it was being read; repeat the command.")
        yield replace(dataset, pixels=pixels, labels=dataset.labels[indices])
