"""Data augmentation, vectorized over a batch on the training device."""

from functools import partial
from math import log, radians

import torch
from torch import Tensor
from torch.nn import functional as F

from evocell.training.recipes import Augmentation
from evocell.training.thread_group import SINGLE_THREAD, ThreadGroup

# The random variables of one image. The last two select its quarter turn.
_VARIABLE_COUNT = 11
# The fade-out takes at most this fraction of the training budget.
_MAX_FADE_OUT_FRACTION = 0.25
# The strength is 0 during this final fraction of the fade-out.
_UNAUGMENTED_FRACTION = 0.2


def get_augmentation_strength(
    augmentation: Augmentation, *, epochs: float, progress: float, fade_out_epochs: float
) -> float:
    """Return the multiplier, from 0 to 1, for the magnitudes in `augmentation`.

    The strength grows with the logarithm of `epochs`, since augmentation has no benefit when each
    image is seen only once or twice. It fades to 0 at the end of training. Otherwise a small
    network spends its capacity on the transformations and batch norm keeps the statistics of
    augmented images, which costs up to ten points of accuracy on aligned images.

    Args:
        augmentation: Without `ramp_epochs`, the strength is always 1.
        epochs: The estimated length of the whole training run.
        progress: The fraction of the budget used.
        fade_out_epochs: The number of final epochs over which the strength falls to 0.
    """
    if augmentation.ramp_epochs is None:
        return 1.0
    ramp_start, ramp_end = augmentation.ramp_epochs
    epochs = max(epochs, ramp_start)
    peak_strength = min(1.0, log(epochs / ramp_start) / log(ramp_end / ramp_start))
    remaining_fade_out = (1 - progress) / min(_MAX_FADE_OUT_FRACTION, fade_out_epochs / epochs)
    fade_factor = (remaining_fade_out - _UNAUGMENTED_FRACTION) / (1 - _UNAUGMENTED_FRACTION)
    return min(1.0, max(0.0, fade_factor)) * peak_strength


def augment_batch(
    images: Tensor,
    augmentation: Augmentation,
    *,
    strength: float,
    generator: torch.Generator,
    is_flipped: Tensor | None = None,
    feature_maps: Tensor | None = None,
    threads: ThreadGroup = SINGLE_THREAD,
) -> tuple[Tensor, Tensor | None]:
    """Apply a random flip, affine transformation, color jitter and cutout to each image.

    Args:
        images: Shape (batch, channel, height, width), with values in [0, 1].
        augmentation: The maximum magnitudes.
        strength: The multiplier for the magnitudes. At 0, only the flip applies.
        generator: The source of randomness, on the device of `images`.
        is_flipped: Shape (batch,). If given, it replaces the random choice of the flips.
        feature_maps: Distillation targets of shape (batch, feature, row, column), at any
            resolution. They get the same geometric transformations as `images`.
        threads: Each transforms a shard of the batch.

    Returns:
        The augmented images in channels-last memory format, and the transformed `feature_maps`.
    """
    variable_count = _VARIABLE_COUNT if augmentation.quarter_turns else _VARIABLE_COUNT - 2
    shape = (variable_count, len(images), 1, 1)
    noise = torch.rand(shape, generator=generator, device=images.device) * 2 - 1
    if is_flipped is not None:
        noise[0] = torch.where(is_flipped, -1, 1).view(-1, 1, 1)
    return apply_augmentation(
        images, augmentation, noise, strength=strength, feature_maps=feature_maps, threads=threads
    )


def create_view_noise(view_count: int, image_count: int) -> Tensor:
    """Return fixed `noise` for `apply_augmentation`, shape (view, variable, image, 1, 1)."""
    shape = (view_count, _VARIABLE_COUNT, image_count, 1, 1)
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)) * 2 - 1


def apply_augmentation(
    images: Tensor,
    augmentation: Augmentation,
    noise: Tensor,
    *,
    strength: float,
    feature_maps: Tensor | None = None,
    threads: ThreadGroup = SINGLE_THREAD,
) -> tuple[Tensor, Tensor | None]:
    """Apply `augment_batch` with the given `noise`: variables in [-1, 1] of shape (batch, 1, 1)."""
    transform = partial(_transform_images, augmentation, strength)
    if threads.size == 1:
        return transform(images, noise, feature_maps)
    shards = map(threads.split_batch, (images, noise, feature_maps), (0, 1, 0))
    image_shards, map_shards = zip(*threads.map(transform, *shards), strict=True)
    return torch.cat(image_shards), None if feature_maps is None else torch.cat(map_shards)


def _transform_images(
    augmentation: Augmentation,
    strength: float,
    images: Tensor,
    noise: Tensor,
    feature_maps: Tensor | None,
) -> tuple[Tensor, Tensor | None]:
    height, width = images.shape[2:]
    flip, shift_x, shift_y, rotation, zoom, brightness, contrast, cutout_x, cutout_y = noise[:9]
    flip_sign = torch.where((flip < 0) & augmentation.flip, -1.0, 1.0)
    # Maps each output pixel's (x, y, 1) to the (x, y) that it is sampled from, both in [-1, 1].
    angle = rotation * radians(augmentation.rotation_degrees * strength)
    scale = torch.exp(zoom * augmentation.zoom * strength)
    cos, sin = scale * angle.cos(), scale * angle.sin()
    max_shift = 2 * augmentation.translation * strength
    # The aspect ratio keeps the rotation rigid in images that are not square.
    source_x = torch.cat(
        [flip_sign * cos, -flip_sign * sin * height / width, shift_x * max_shift], dim=1
    )
    source_y = torch.cat([sin * width / height, cos, shift_y * max_shift], dim=1)
    if augmentation.quarter_turns:
        is_upside_down, is_transposed = noise[-2:] < 0
        source_y = torch.where(is_upside_down, -source_y, source_y)
        if height == width:
            source_x, source_y = (
                torch.where(is_transposed, source_y, source_x),
                torch.where(is_transposed, source_x, source_y),
            )
    transform = torch.cat([source_x, source_y], dim=2)[..., None, None]

    def transform_geometry(batch: Tensor, interpolation: str) -> Tensor:
        x, y = _get_pixel_centers(batch)
        # A matrix product with an inner dimension of 3 is slower.
        grid = transform[:, 0] * x + (transform[:, 1] * y + transform[:, 2])
        return F.grid_sample(
            batch,
            grid.movedim(1, 3),
            # Flips map pixel centers to pixel centers.
            mode=interpolation if strength else "nearest",
            padding_mode=augmentation.padding_mode,
            align_corners=False,
        )

    images = transform_geometry(images, augmentation.interpolation)
    if strength and (augmentation.color_jitter or augmentation.cutout):
        x, y = _get_pixel_centers(images)
        mean = images.mean(dim=(1, 2, 3), keepdim=True)
        jitter = augmentation.color_jitter * strength
        radius = augmentation.cutout * strength**2
        is_visible = ((x - cutout_x).abs() >= radius) | ((y - cutout_y).abs() >= radius)
        # The gain is 0 inside the cutout, which fills it with the image's mean.
        gain = (is_visible * (1 + contrast * jitter))[:, None]
        images = images.sub_(mean).mul_(gain).add_(mean * (1 + brightness[:, None] * jitter))
    images = images.contiguous(memory_format=torch.channels_last)
    if feature_maps is not None:
        feature_maps = transform_geometry(feature_maps, "bilinear")
    return images, feature_maps


def _get_pixel_centers(batch: Tensor) -> tuple[Tensor, Tensor]:
    """Return x of shape (1, width) and y of shape (height, 1), normalized to [-1, 1]."""
    y, x = (
        (torch.arange(size, device=batch.device) * 2 + 1) / size - 1 for size in batch.shape[2:]
    )
    return x[None, :], y[:, None]


def apply_mixup(
    images: Tensor, *, mixup_alpha: float, cutmix_alpha: float
) -> tuple[Tensor, float | None]:
    """Mix each image with the previous one in the batch, using torch's global generator.

    Mixup (Zhang et al., 2018) blends the two images, and CutMix (Yun et al., 2019) pastes a
    rectangle. The mix ratio is drawn from Beta(alpha, alpha). If both `mixup_alpha` and
    `cutmix_alpha` are positive, each batch gets one of the two methods at random.

    Returns:
        The mixed images and the weight of the previous image, which is None if both alphas are 0.
    """
    if not (mixup_alpha or cutmix_alpha):
        return images, None
    method_draw, top_draw, left_draw = torch.rand(3).tolist()
    use_cutmix = bool(cutmix_alpha) and (not mixup_alpha or method_draw < 0.5)
    alpha = torch.tensor(cutmix_alpha if use_cutmix else mixup_alpha, dtype=torch.float32)
    mix_ratio = torch.distributions.Beta(alpha, alpha).sample().item()
    previous_images = images.roll(1, 0)
    if not use_cutmix:
        return images.lerp(previous_images, mix_ratio), mix_ratio

    height, width = images.shape[2:]
    box_height = round(height * mix_ratio**0.5)
    box_width = round(width * mix_ratio**0.5)
    top = int(top_draw * (height - box_height + 1))
    left = int(left_draw * (width - box_width + 1))
    box = (..., slice(top, top + box_height), slice(left, left + box_width))
    mixed_images = images.clone()
    mixed_images[box] = previous_images[box]
    return mixed_images, box_height * box_width / (height * width)
