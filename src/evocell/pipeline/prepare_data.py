"""The first step of the pipeline: open the data, choose a resolution, decode and split.

This module does not import torch.
"""

from collections.abc import Callable
from dataclasses import asdict, replace
from math import sqrt
from typing import Any

import numpy as np

from evocell.core.data_options import DataOptions
from evocell.core.errors import UsageError
from evocell.core.progress import ProgressObserver
from evocell.core.types import Task
from evocell.core.units import MAX_RESOLUTION
from evocell.data.dataset import ImageDataset, check_image_fits, load_images
from evocell.data.fingerprints import Indices
from evocell.data.readers.registry import open_source
from evocell.data.scale_estimation import estimate_preprocessing
from evocell.data.source import Source
from evocell.data.splits import SplitDataset, check_classes, split_dataset
from evocell.execution.numpy_pool import map_in_workers
from evocell.inference.model import Model
from evocell.pipeline.data_summary import summarize_splits
from evocell.settings.schema import TrainingSettings
from evocell.spaces.pretrained.space import PRETRAINING_RESOLUTION
from evocell.storage.preprocessing import IntensityScale, Preprocessing

# An automatically chosen resolution keeps the decoded images within this size.
_MAX_DEFAULT_DATASET_BYTES = 1.5 * 2**30
_MIN_DEFAULT_RESOLUTION = 32
# Images up to this aspect ratio are resized to a square.
_MAX_SQUARE_ASPECT_RATIO = 1.6
# By peak FLOP/s, a laptop's GPU in mixed precision against two CPU cores.
_SPEEDUP_BY_DEVICE = {"cpu": 1, "mps": 20, "cuda": 100}


def open_training_source(data: Any, settings: TrainingSettings) -> Source:
    """List the labeled images in `data` without decoding them, and check the class count."""
    source = open_source(data, **asdict(settings.data_options))
    check_classes(source.name, source.classes)
    return source


def get_max_resolution(seconds: float, device: str) -> int:
    """Return the largest resolution worth its cost in training steps, for `seconds` on `device`."""
    cpu_seconds = seconds * _SPEEDUP_BY_DEVICE[device]
    if cpu_seconds < 4 * 60:
        return 32
    return 64 if cpu_seconds < 4 * 3600 else 128


def get_max_pretrained_resolution(seconds: float) -> int:
    """Return the largest resolution at which a search of `seconds` could use a backbone."""
    return PRETRAINING_RESOLUTION if seconds < 3600 else 2 * PRETRAINING_RESOLUTION


def get_decoding_task(source: Source, task: Task) -> Task:
    """Return `task`, at the images' own size if that is smaller; they are enlarged when used."""
    native = source.native_shape
    if native.height <= task.height and native.width <= task.width:
        return replace(task, height=native.height, width=native.width)
    return task


def infer_task(source: Source, size: tuple[int, int] | None, max_resolution: int) -> Task:
    """Predict the task before any image is decoded.

    Args:
        source: The images.
        size: The requested height and width. If None, images keep their size up to an area of
            `max_resolution` squared.
        max_resolution: See `size`. It is lowered if the data set would take too much memory.
    """
    native = source.native_shape
    height, width = size or (native.height, native.width)
    resolution = max_resolution
    while (
        resolution > _MIN_DEFAULT_RESOLUTION
        and len(source) * resolution**2 * native.channels > _MAX_DEFAULT_DATASET_BYTES
    ):
        resolution //= 2
    if size is None and (height * width > resolution**2 or max(height, width) > MAX_RESOLUTION):
        aspect_ratio = height / width
        is_square = 1 / _MAX_SQUARE_ASPECT_RATIO <= aspect_ratio <= _MAX_SQUARE_ASPECT_RATIO
        stretch = 1.0 if is_square else sqrt(aspect_ratio)
        height = min(height, MAX_RESOLUTION, max(1, round(resolution * stretch)))
        width = min(width, MAX_RESOLUTION, max(1, round(resolution / stretch)))
    class_count = max(2, len(source.classes))
    return Task(channels=native.channels, height=height, width=width, class_count=class_count)


def prepare_data(
    source: Source,
    task: Task,
    *,
    channels: int | None = None,
    preprocessing: Preprocessing | None = None,
    inherited_scale: IntensityScale | None = None,
    split_function: Callable[[ImageDataset], SplitDataset] = split_dataset,
    observer: ProgressObserver,
) -> tuple[SplitDataset, Task]:
    """Decode and split `source` at the size of `task`, and log a summary.

    Args:
        source: The images.
        task: The result of `infer_task`.
        channels: The channel count to convert to; by default, that of the images.
        preprocessing: A stored one to keep. By default, it is estimated from the training split.
        inherited_scale: That of a model to fine-tune, which the estimate keeps if it is suitable.
        split_function: Splits the data set, keeping the order of its images.
        observer: Receives progress and warnings.

    Returns:
        The splits, and `task` with the actual channel and class counts.
    """
    data = split_function(_load_dataset(source, task, channels, preprocessing, observer))
    task = replace(
        task, channels=data.dataset.pixels.shape[3], class_count=len(data.dataset.classes)
    )
    dataset = data.dataset
    if preprocessing is None:
        dataset = _scale_intensities(source, dataset, data.train_indices, inherited_scale, observer)
    data = replace(data, dataset=_warn_about_fits(dataset))
    for line in (*summarize_splits(data), *_describe_scale(data.dataset.preprocessing)):
        observer.log_message(line)
    return data, task


def decode_without_splits(source: Source, task: Task, observer: ProgressObserver) -> ImageDataset:
    """Decode `source` at the size of `task`, with an intensity scale from all of its images."""
    dataset = _load_dataset(source, task, None, None, observer)
    all_indices = np.arange(len(dataset.labels))
    return _warn_about_fits(_scale_intensities(source, dataset, all_indices, None, observer))


def load_dataset_for_model(
    model: Model, data: Any, *, options: DataOptions, observer: ProgressObserver
) -> ImageDataset:
    """Decode `data` with the input shape and the preprocessing of `model`."""
    source = open_source_for_model(model, data, options)
    return decode_for_model(model, source, model.task, observer)


def open_source_for_model(model: Model, data: Any, options: DataOptions) -> Source:
    source = open_source(data, **asdict(options))
    # None stands for the packaged sample, which suits only a model of the sample's classes.
    if data is None and not set(source.classes) <= set(model.classes):
        raise UsageError("data is missing; pass the path of labeled images of the model's classes.")
    return source


def decode_for_model(
    model: Model, source: Source, task: Task, observer: ProgressObserver
) -> ImageDataset:
    """Decode `source` at the size of `task`, with the preprocessing of `model`."""
    preprocessing = model.metadata.preprocessing
    dataset = _load_dataset(source, task, model.task.channels, preprocessing, observer)
    return _warn_about_fits(dataset)


def _scale_intensities(
    source: Source,
    dataset: ImageDataset,
    indices: Indices,
    inherited_scale: IntensityScale | None,
    observer: ProgressObserver,
) -> ImageDataset:
    """Return `dataset`, decoded again if the images at `indices` need an intensity scale."""
    estimate = estimate_preprocessing(source, dataset, indices, inherited_scale)
    if not estimate.scale:
        return dataset
    _, height, width, channels = dataset.pixels.shape
    task = Task(channels=channels, height=height, width=width)
    return _replace_pixels(dataset, _load_dataset(source, task, channels, estimate, observer))


def _warn_about_fits(dataset: ImageDataset) -> ImageDataset:
    return replace(dataset, warnings=(*dataset.warnings, *check_image_fits(dataset)))


def _load_dataset(
    source: Source,
    task: Task,
    channels: int | None,
    preprocessing: Preprocessing | None,
    observer: ProgressObserver,
) -> ImageDataset:
    action = "Scaling" if preprocessing and preprocessing.scale else "Reading"
    observer.start_stage(f"{action} {len(source):,} images from {source.name}")
    return load_images(
        source,
        task.height,
        task.width,
        channels=channels,
        on_progress=observer.report_progress,
        preprocessing=preprocessing,
        map_in_workers=map_in_workers,
    )


def _replace_pixels(dataset: ImageDataset, scaled: ImageDataset) -> ImageDataset:
    """Return `dataset` with the pixels of `scaled`, a second decoding of the same source."""
    if scaled.names != dataset.names:
        raise UsageError(f"{dataset.name} changed while it was being read; repeat the command.")
    return replace(
        dataset, pixels=scaled.pixels, fits=scaled.fits, preprocessing=scaled.preprocessing
    )


def _describe_scale(preprocessing: Preprocessing) -> list[str]:
    if (scale := preprocessing.scale) is None:
        return []
    description = f"from {min(scale.low):.6g} (black) to {max(scale.high):.6g} (white)"
    if len(set(scale.high)) > 1:
        description += ", with a range for each band"
    if preprocessing.graph_scale:
        return [f"Intensities are scaled {description}."]
    return [
        f"The data mixes bit depths ({', '.join(preprocessing.dtypes)}): 8-bit images are used as "
        f"they are, and the others are scaled {description}."
    ]
