"""One pass of a teacher over the training images, within the time budget."""

import time
from contextlib import suppress
from math import inf
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evocell.core.errors import UsageError
from evocell.core.progress import ProgressObserver
from evocell.core.time_budget import TimeBudget
from evocell.data.decoders.arrays import apply_shared_maximum
from evocell.data.fingerprints import Indices
from evocell.data.intensity import apply_scale, invert_scale
from evocell.data.pixels import (
    canonicalize_image,
    convert_image,
    convert_to_channels,
    map_in_chunks,
    read_image,
)
from evocell.data.resizing import resize_bands
from evocell.data.source import Source
from evocell.data.splits import SplitDataset
from evocell.distillation.normalization import InputNormalization
from evocell.distillation.teacher import (
    DEFAULT_RESOLUTION,
    GPU_BATCH_SIZE,
    Teacher,
    TeacherOutputs,
)
from evocell.training.distillation_targets import DistillationTargets

# Fractions of the time budget. The resolution is lowered to meet the target. Beyond the maximum,
# the teacher runs on a subset of the images, and it is stopped once it overruns that estimate.
_TARGET_TIME_FRACTION = 0.08
_MAX_TIME_FRACTION = 0.25
_MAX_OVERRUN_FRACTION = 0.08
_PROBE_TIME_FRACTION = _MAX_TIME_FRACTION / 4

_RESOLUTIONS = (DEFAULT_RESOLUTION, 160, 128)
_MAX_UPSCALING_FACTOR = 4
_TIMING_IMAGE_COUNT = 8
_MIN_PROBE_IMAGE_COUNT = 24
_MAX_PROBE_IMAGE_COUNT = 96
_MAX_PROBE_CLASS_COUNT = 6
# Feature maps take 8 kB per image, and their benefit decreases as the data set grows.
_MAX_FEATURE_MAP_IMAGE_COUNT = 60_000
_CHUNK_SIZE = 64
_DECODING_SECONDS_PER_PIXEL = 1e-8


def compute_distillation_targets(
    teacher: Teacher,
    *,
    source: Source,
    data: SplitDataset,
    fit_indices: Indices,
    time_budget: TimeBudget,
    observer: ProgressObserver,
) -> DistillationTargets:
    """Run `teacher` on the training images and compress its outputs into targets.

    Args:
        teacher: The model to run.
        source: The original images, which may have a higher resolution than the student's.
        data: The decoded and split `source`. Only its training split is used.
        fit_indices: The training images that nothing validates on. The normalization, the PCAs
            and the linear classifier are fitted to these alone.
        time_budget: The whole command's budget, of which the teacher takes about a quarter at
            most. A slower teacher runs on a random subset of the images.
        observer: Receives progress and a summary.

    Raises:
        UsageError: If the teacher fails, or its output is constant or not finite.
    """
    # This imports scikit-learn, which is slow.
    from evocell.distillation.accumulator import TeacherOutputAccumulator

    _check_channels(teacher, data.dataset.pixels.shape[3])
    observer.start_stage(f"Running the teacher {teacher.name}")
    total_seconds = time_budget.total_seconds or inf
    deadline = time_budget.elapsed_seconds + _MAX_TIME_FRACTION * total_seconds
    train_image_count = len(data.train_indices)

    image_size, seconds_per_image = _select_image_size(
        teacher, source, _TARGET_TIME_FRACTION * total_seconds / train_image_count
    )
    if train_image_count <= _MAX_FEATURE_MAP_IMAGE_COUNT:
        teacher.enable_feature_map_output(image_size)
    normalization, sample_outputs = _select_normalization(
        teacher,
        data,
        fit_indices,
        image_size=image_size,
        image_budget=_PROBE_TIME_FRACTION * total_seconds / seconds_per_image,
    )
    _check_features(teacher, sample_outputs.features)

    seconds_per_image += _DECODING_SECONDS_PER_PIXEL * source.native_shape.pixel_count
    image_budget = (deadline - time_budget.elapsed_seconds) / seconds_per_image
    image_count = int(np.clip(image_budget, _CHUNK_SIZE, train_image_count))
    # The training indices are ordered by content hash, so any prefix is a random sample. Images
    # that trials validate on come last.
    order = np.argsort(~np.isin(data.train_indices, fit_indices), kind="stable")
    originals = data.dataset.iterate_originals(source, data.train_indices[order[:image_count]])

    preprocessing = data.dataset.preprocessing
    # The student's bands, except that a teacher of grayscale or color images gets its own kind.
    channels = data.dataset.pixels.shape[3]
    if {channels, teacher.channel_count} == {1, 3} and not preprocessing.scale:
        channels = teacher.channel_count

    def decode_image(original: tuple[int, Any]) -> NDArray[np.uint8] | None:
        image = read_image(original[1], max(image_size), preprocessing)
        if image is None:
            return None
        image = canonicalize_image(apply_shared_maximum(image, source.array_maximum), channels)
        pixels, _ = convert_image(image, (*image_size, channels), preprocessing)
        return _convert_for_teacher(pixels, teacher, data)

    accumulator = TeacherOutputAccumulator(sample_outputs)
    indices: list[int] = []
    for chunk, decoded_images in map_in_chunks(decode_image, originals, size=_CHUNK_SIZE):
        batch = []
        for (index, _), pixels in zip(chunk, decoded_images, strict=True):
            if pixels is not None:
                indices.append(index)
                batch.append(pixels)
        accumulator.add_batch(teacher.compute_outputs(np.stack(batch), normalization))
        observer.report_progress(len(indices) / image_count)
        if time_budget.elapsed_seconds > deadline + _MAX_OVERRUN_FRACTION * total_seconds:
            break
    is_guess = len(teacher.candidate_normalizations) > 1
    hint = (
        " That range is a guess; state it with teacher_range (--teacher-range)." if is_guess else ""
    )
    observer.log_message(
        f"The teacher processed {len(indices):,} of {train_image_count:,} training images at "
        f"{image_size[0]}x{image_size[1]}, with pixels {normalization.description}.{hint}"
    )
    return accumulator.build_targets(
        np.array(indices, np.intp),
        data.dataset.labels[indices],
        len(data.dataset.classes),
        is_fitted=np.isin(indices, fit_indices),
    )


def _select_image_size(
    teacher: Teacher, source: Source, max_seconds_per_image: float
) -> tuple[tuple[int, int], float]:
    """Return the teacher's input size and its measured seconds per image.

    If the size is dynamic, it is the largest resolution that meets `max_seconds_per_image`, or
    else the smallest.
    """
    if teacher.input_size is None:
        native_resolution = max(source.native_shape.height, source.native_shape.width)
        max_resolution = max(_RESOLUTIONS[-1], _MAX_UPSCALING_FACTOR * native_resolution)
        for resolution in _RESOLUTIONS:
            if resolution > max_resolution:
                continue
            # Exported transformers often declare a dynamic size but accept only their own.
            with suppress(UsageError):
                seconds_per_image = _measure_seconds_per_image(teacher, (resolution, resolution))
                if seconds_per_image <= max_seconds_per_image or resolution == _RESOLUTIONS[-1]:
                    return (resolution, resolution), seconds_per_image
    image_size = teacher.input_size or (DEFAULT_RESOLUTION, DEFAULT_RESOLUTION)
    return image_size, _measure_seconds_per_image(teacher, image_size)


def _measure_seconds_per_image(teacher: Teacher, image_size: tuple[int, int]) -> float:
    image_count = GPU_BATCH_SIZE if teacher.is_on_gpu else _TIMING_IMAGE_COUNT
    pixels = np.zeros((image_count, *image_size, teacher.channel_count), np.uint8)
    if teacher.is_on_gpu:
        teacher.compute_outputs(pixels)
    start_time = time.monotonic()
    teacher.compute_outputs(pixels)
    return (time.monotonic() - start_time) / image_count


def _select_normalization(
    teacher: Teacher,
    data: SplitDataset,
    fit_indices: Indices,
    *,
    image_size: tuple[int, int],
    image_budget: float,
) -> tuple[InputNormalization, TeacherOutputs]:
    """Return the normalization that `select_features` prefers, and its outputs.

    Args:
        teacher: Provides the candidates.
        data: Provides the images.
        fit_indices: The probe uses a few of these from each of the most frequent classes.
        image_size: The teacher's input height and width.
        image_budget: The number of images that there is time for, over all candidates.
    """
    # This imports scikit-learn, which is slow.
    from evocell.distillation.linear_probe import select_features

    candidates = teacher.candidate_normalizations
    train_labels = data.dataset.labels[fit_indices]
    probe_classes = np.argsort(-np.bincount(train_labels), kind="stable")[:_MAX_PROBE_CLASS_COUNT]
    image_count = int(
        np.clip(image_budget / len(candidates), _MIN_PROBE_IMAGE_COUNT, _MAX_PROBE_IMAGE_COUNT)
    )
    images_per_class = image_count // len(probe_classes)
    indices = np.concatenate(
        [fit_indices[train_labels == label][:images_per_class] for label in probe_classes]
    )
    pixels = np.array(
        [
            _convert_for_teacher(resize_bands(image, *image_size), teacher, data)
            for image in data.dataset.pixels[indices]
        ]
    )
    outputs = [teacher.compute_outputs(pixels, candidate) for candidate in candidates]
    index = select_features([output.features for output in outputs], data.dataset.labels[indices])
    return candidates[index], outputs[index]


def _check_features(teacher: Teacher, features: NDArray[np.float32]) -> None:
    if not (np.isfinite(features).all() and np.ptp(features, axis=0).any()):
        raise UsageError(
            f"teacher (--teacher) {teacher.name} returns the same output for every image, or "
            "values that are not finite. Export it again in float32."
        )


def _check_channels(teacher: Teacher, channels: int) -> None:
    if teacher.channel_count not in (1, 3, channels):
        raise UsageError(
            f"teacher (--teacher) {teacher.name} takes images with {teacher.channel_count} "
            f"channels and the data has {channels}. Use a teacher for these, RGB or grayscale "
            "images."
        )


def _convert_for_teacher(
    pixels: NDArray[np.uint8], teacher: Teacher, data: SplitDataset
) -> NDArray[np.uint8]:
    """Convert the student's `pixels` to the channels and the intensity scale of `teacher`."""
    scale = data.dataset.preprocessing.scale
    if scale and teacher.input_scale and len(scale.low) == teacher.channel_count:
        return apply_scale(invert_scale(pixels, scale), teacher.input_scale)
    return convert_to_channels(pixels, teacher.channel_count)
