"""The input size and the learning rates for fine-tuning a sub-network."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from math import prod, sqrt
from typing import Any

from evocell.core.types import Task
from evocell.pipeline.throughput import estimate_seconds_per_image
from evocell.spaces.pretrained.arch import PretrainedArch
from evocell.spaces.pretrained.layout import ConvolutionLayout
from evocell.spaces.pretrained.space import PRETRAINING_RESOLUTION, PretrainedSpace
from evocell.spaces.pretrained.text import parse_arch, split_text
from evocell.training.recipes import Recipe

_MIN_DEFAULT_RESOLUTION = 96
# Small images are enlarged at least to this, if the time allows.
_MIN_PREFERRED_RESOLUTION = 128
# The default size lets the training see this many images, or three epochs if that is fewer.
_MIN_IMAGE_COUNT = 20_000
# Learning rates fall with this power of the training's length, from this length.
_LENGTH_EXPONENT = 0.3
_FULL_RATE_STEP_COUNT = 100
_MIN_LENGTH_SCALE = 0.25
# A larger batch is faster per image, and is used if this many steps remain.
_MIN_STEP_COUNT_BY_BATCH_SIZE = {64: 80, 128: 600}
# Bounds the memory of the activations.
_MAX_PIXELS_PER_BATCH = 64 * 128 * 128
# Their factors for a network that keeps this fraction of its backbone, and for a ViT or an unknown.
_DEEP_FRACTION = 0.75
_DEEP_SCALE = 0.5
_TRANSFORMER_SCALE = 0.5
# From this many images, a truncated convolutional network gains more from training its early
# layers than it loses in speed. A positive fraction still freezes the stem.
_MIN_UNFROZEN_IMAGE_COUNT = 20_000
_STEM_FRACTION = 0.01
# With fewer, a deep one gains from freezing this fraction, if the images are upright like those
# of its pre-training.
_DEEP_FROZEN_FRACTION = 0.5


def select_input_size(
    text: str,
    native_task: Task,
    *,
    train_image_count: int,
    seconds: float | None,
    device: str = "cpu",
) -> tuple[int, int]:
    """Return the size in `text`, or the largest up to the images' own that `seconds` allow."""
    arch = parse_arch(text, default_size=(PRETRAINING_RESOLUTION, PRETRAINING_RESOLUTION))
    if "size" in split_text(text)[1]:
        return arch.size
    space = PretrainedSpace(native_task, (arch.layout.name,))
    max_resolution = max(_MIN_PREFERRED_RESOLUTION, sqrt(native_task.height * native_task.width))
    image_count = min(_MIN_IMAGE_COUNT, 3 * train_image_count)

    def is_suitable(size: tuple[int, int]) -> bool:
        resolution = sqrt(size[0] * size[1])
        work = estimate_seconds_per_image(space.count_operations(replace(arch, size=size)), device)
        is_affordable = seconds is None or image_count * work <= seconds
        return resolution <= (max_resolution if is_affordable else _MIN_DEFAULT_RESOLUTION)

    sizes = space.list_sizes(arch.layout)
    return max(filter(is_suitable, sizes), default=sizes[0])


def adapt_fine_tuning_recipe(
    recipe: Recipe, arch: Hashable, image_count: float, overrides: Mapping[str, Any]
) -> Recipe:
    """Adapt the fine-tuning `recipe` to `arch` and to a training on `image_count` images.

    A longer training needs smaller steps, and so do the last layers of a backbone, which are kept
    only if their features already suit the data. It also affords larger batches, which use several
    threads better, and updating the early layers. The user's `overrides` are not scaled.
    """
    if not (isinstance(arch, PretrainedArch) and recipe.has_relative_muon_rate):
        return recipe
    batch_size = recipe.batch_size
    for size, min_step_count in _MIN_STEP_COUNT_BY_BATCH_SIZE.items():
        if image_count >= size * min_step_count and size * prod(arch.size) <= _MAX_PIXELS_PER_BATCH:
            batch_size = max(batch_size, size)
    length_ratio = max(1.0, image_count / batch_size / _FULL_RATE_STEP_COUNT)
    scale = max(_MIN_LENGTH_SCALE, length_ratio**-_LENGTH_EXPONENT)
    if not isinstance(arch.layout, ConvolutionLayout):
        scale *= _TRANSFORMER_SCALE
    is_deep = arch.depth_fraction > _DEEP_FRACTION
    if is_deep:
        scale *= _DEEP_SCALE
    if isinstance(arch.layout, ConvolutionLayout):
        is_long = image_count >= _MIN_UNFROZEN_IMAGE_COUNT
        if is_deep and not (is_long or recipe.augmentation.quarter_turns):
            recipe = replace(recipe, frozen_fraction=_DEEP_FROZEN_FRACTION)
        elif is_long and not is_deep:
            recipe = replace(recipe, frozen_fraction=_STEM_FRACTION)
    return replace(
        recipe,
        batch_size=batch_size,
        learning_rate=recipe.learning_rate * scale,
        muon_learning_rate=(recipe.muon_learning_rate or 0) * scale,
    ).with_settings(overrides)
