"""TIFF with any bit depth and band count. Pillow decodes the ordinary 8-bit kinds."""

from contextlib import suppress
from dataclasses import replace
from itertools import islice
from math import prod
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from evocell.data.decoders import pillow
from evocell.data.decoders.arrays import move_bands_last
from evocell.data.decoders.orientation import apply_array_orientation
from evocell.data.native_image import (
    MAX_BAND_COUNT,
    ImageError,
    NativeImage,
    check_image_size,
    make_native_image,
)

_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
# Values of the tag PhotometricInterpretation. Higher ones are palettes and other color spaces.
_WHITE_IS_ZERO = 0
_RGB = 2
# Values of the tag ExtraSamples.
_PREMULTIPLIED_ALPHA = (1,)
_STRAIGHT_ALPHA = (2,)
# The number of unused pages that are examined for one that is not a preview.
_MAX_EXAMINED_PAGE_COUNT = 32


def accepts_header(header: bytes) -> bool:
    return header.startswith(_SIGNATURES)


def decode_stream(stream: IO[bytes]) -> NativeImage:
    """Decode all bands of the first image in `stream`."""
    import tifffile  # Slow to import.

    # An OME-TIFF may name other files, which are not opened.
    with tifffile.TiffFile(stream, _multifile=False) as file:
        page = file.pages.first
        band_stack = _find_band_stack(file)
        has_unused_frames = _has_unused_planes(file, band_stack)
        if band_stack is None and _is_ordinary_page(page):
            stream.seek(0)
            return replace(pillow.decode_stream(stream), has_unused_frames=has_unused_frames)
        values = _read_page(page) if band_stack is None else _read_band_stack(band_stack)
        values = apply_array_orientation(values, page.tags.valueof("Orientation", 1))
        is_missing = _find_no_data(values, page.tags.valueof("GDAL_NODATA"))
    if values.dtype.kind not in "iuf":
        raise ImageError(
            f"has samples of dtype {values.dtype}, which are not intensities; save real values, "
            "such as their magnitude."
        )
    if page.photometric == _WHITE_IS_ZERO:
        values = 2**page.bitspersample - 1 - values if values.dtype.kind == "u" else -values
    has_alpha_tag = page.extrasamples in (_PREMULTIPLIED_ALPHA, _STRAIGHT_ALPHA)
    image = make_native_image(
        values,
        decoder="tiff",
        is_missing=is_missing,
        # GDAL and tifffile tag the fourth band as alpha by default, whatever it holds.
        may_have_alpha=has_alpha_tag and page.samplesperpixel == 4,
    )
    return replace(image, has_unused_frames=has_unused_frames)


def _is_ordinary_page(page: Any) -> bool:
    """Return whether Pillow decodes `page` without losing bits or bands."""
    if page.photometric > _RGB:
        return True
    if page.dtype not in (np.uint8, np.bool_):
        return False
    if page.photometric == _RGB:
        return bool(page.samplesperpixel == 3 or page.extrasamples == _PREMULTIPLIED_ALPHA)
    is_gray_with_alpha = page.samplesperpixel == 2 and page.extrasamples == _STRAIGHT_ALPHA
    return bool(page.samplesperpixel == 1 or is_gray_with_alpha)


def _find_band_stack(file: Any) -> Any | None:
    """Return the series of `file` if its pages are bands: channels, or a saved 3-D array."""
    if not (file.is_shaped or file.is_imagej or file.is_ome) or not file.pages.is_multipage:
        return None
    series = file.series[0]
    has_channel_pages = "C" in series.axes[:-2] and file.pages.first.axes == "YX"
    is_array = series.axes == "QYX" and min(series.shape) <= MAX_BAND_COUNT
    is_band_stack = has_channel_pages or is_array
    return series if is_band_stack and series.dtype != np.bool_ else None


def _has_unused_planes(file: Any, band_stack: Any | None) -> bool:
    """Return whether `file` has further planes, other than masks, thumbnails and pyramid levels."""
    first_page = file.pages.first
    if band_stack is not None:
        return bool(band_stack.ndim > 3)
    if first_page.imagedepth > 1:
        return True
    with suppress(Exception):  # A corrupt later page does not affect the first one.
        for page in islice(file.pages, 1, 1 + _MAX_EXAMINED_PAGE_COUNT):
            header = page.keyframe
            is_smaller = (
                header.imagelength < first_page.imagelength
                and header.imagewidth < first_page.imagewidth
            )
            if not (header.is_reduced or header.is_mask or is_smaller):
                return True
    return False


def _read_band_stack(series: Any) -> NDArray[Any]:
    """Return the bands of `series`, at index 0 of any other axis, such as depth or time."""
    if series.axes == "QYX":
        band_count, height, width = sorted(series.shape)
        check_image_size(height, width, band_count)
        return move_bands_last(series.asarray(maxworkers=1))
    channel_axis = series.axes.index("C")
    band_count = series.shape[channel_axis]
    height, width = series.shape[-2:]
    check_image_size(height, width, band_count)
    page_stride = prod(series.shape[channel_axis + 1 : -2])
    page_indices = [channel * page_stride for channel in range(band_count)]
    values: NDArray[Any] = series.asarray(key=page_indices, maxworkers=1)
    return values.reshape(band_count, height, width).transpose(1, 2, 0)


def _read_page(page: Any) -> NDArray[Any]:
    check_image_size(page.imagelength * page.imagedepth, page.imagewidth, page.samplesperpixel)
    # The axes are separate samples, depth, height, width and interleaved samples.
    planes: NDArray[Any] = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    return planes.transpose(1, 2, 0, 3).reshape(page.imagelength, page.imagewidth, -1)


def _find_no_data(values: NDArray[Any], declared_value: str | None) -> NDArray[np.bool_] | None:
    with suppress(ValueError), np.errstate(over="ignore"):
        return np.equal(values, float(declared_value or ""))
    return None
