"""Decoding for `Preprocessing.scales_each_image`. Stored models depend on these exact pixels."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from evocell.data.decoders.pillow import (
    ALLOWED_FORMATS,
    convert_to_opaque,
    decode_draft,
    has_deep_mode,
)
from evocell.data.native_image import ImageError, NativeImage, make_pixel_limit_error


def read_scaled_image(image: Any, resolution: int | None = None) -> NativeImage | None:
    """Return `image` in mode L or RGB. `registry.read_native_image` documents the interface."""
    if isinstance(image, Image.Image):
        return NativeImage(_convert_to_8_bit(ImageOps.exif_transpose(image)))
    if not isinstance(image, str | Path | bytes):
        return NativeImage(_convert_to_8_bit(_convert_array(np.asarray(image))))
    file = io.BytesIO(image) if isinstance(image, bytes) else image
    try:
        with Image.open(file, formats=ALLOWED_FORMATS) as opened:
            size = opened.size
            draft = decode_draft(opened, resolution)
            decoded = draft or opened
            ImageOps.exif_transpose(decoded, in_place=True)
            return NativeImage(_convert_to_8_bit(decoded), undrafted_size=size if draft else None)
    except Image.DecompressionBombError:
        raise make_pixel_limit_error() from None
    except MemoryError:
        raise
    except Exception:  # Pillow's plugins raise many exception types for a corrupt file.
        return None


def _convert_to_8_bit(image: Image.Image) -> Image.Image:
    if has_deep_mode(image):
        return Image.fromarray(_rescale_intensity(np.asarray(image)))
    return convert_to_opaque(image)


def _rescale_intensity(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Min-max scale `values` to [0, 255]."""
    values = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    scaled: NDArray[np.float64] = (values - values.min()) * (255 / (np.ptp(values) or 1))
    return scaled.round().astype(np.uint8)


def _convert_array(values: NDArray[Any]) -> Image.Image:
    """Convert an H x W, H x W x C or C x H x W array to an 8-bit Pillow image."""
    if values.ndim == 3 and values.shape[0] in (1, 3) and values.shape[2] not in (1, 3):
        values = values.transpose(1, 2, 0)
    if values.ndim == 3 and values.shape[2] == 1:
        values = values[:, :, 0]
    has_image_shape = values.ndim == 2 or (values.ndim == 3 and values.shape[2] in (3, 4))
    if not has_image_shape or not values.size or values.dtype.kind not in "biuf":
        raise ImageError(
            f"has shape {values.shape} and dtype {values.dtype}, so it is not an image; pass a "
            "numeric array of shape H x W, H x W x C or C x H x W, with 1 or 3 channels."
        )
    if values.dtype.kind in "iu" and values.dtype.itemsize == 2 and values.ndim == 2:
        values = _rescale_intensity(values)
    elif values.dtype != np.uint8:
        min_value = float(values.min())
        max_value = float(values.max())
        # The negated form also rejects NaN.
        if not (min_value > -1e-3 and max_value < 255.5):
            raise ImageError(
                f"has values from {min_value:.3g} to {max_value:.3g}; pass pixels in "
                "[0, 1] or [0, 255], without normalization."
            )
        is_unit_range = values.dtype.kind in "bf" and max_value < 1.001
        values = np.rint(values * (255.0 if is_unit_range else 1.0)).astype(np.uint8)
    return Image.fromarray(values)
