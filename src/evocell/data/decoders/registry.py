"""Selection of the decoder for a file, by its first bytes, or for an image in memory."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from evocell.data.decoders import arrays, dicom, heif, pillow, png, tiff
from evocell.data.native_image import ImageError, NativeImage, make_pixel_limit_error

# Each module has `accepts_header` and `decode_stream`. Pillow reads what none of them accepts.
# DICOM is first because its preamble may hold a TIFF header.
_DECODERS = (dicom, tiff, png, heif)
_HEADER_BYTE_COUNT = 132
_LIBRARY_NAMES = ("PIL", "tifffile", "imagecodecs", "pydicom", "pi_heif")


def read_native_image(image: Any, resolution: int | None = None) -> NativeImage | None:
    """Decode `image`, and apply its EXIF orientation.

    Args:
        image: A path, encoded bytes, a Pillow image, an array or a tensor.
        resolution: The longer side that the caller will resize to. If set, a large JPEG may be
            decoded at 1/2, 1/4 or 1/8 scale.

    Returns:
        The image, or None if a path or encoded bytes cannot be decoded.

    Raises:
        ImageError: The image exceeds a limit, needs a missing codec, or is an invalid array.
    """
    if isinstance(image, Image.Image):
        return pillow.convert_image(image)
    if not isinstance(image, str | Path | bytes):
        return arrays.decode_array(np.asarray(image))
    try:
        with io.BytesIO(image) if isinstance(image, bytes) else Path(image).open("rb") as stream:
            return _decode_stream(stream, resolution)
    except Image.DecompressionBombError:
        raise make_pixel_limit_error() from None
    except ImageError, MemoryError, ImportError:
        raise
    except Exception:  # The libraries raise many exception types for a corrupt file.
        return None


def has_image_header(file: Path) -> bool:
    """Return whether `file` starts with the header of a supported image format."""
    try:
        with file.open("rb") as stream, suppress_decoder_messages():
            header = stream.read(_HEADER_BYTE_COUNT)
            if dicom.has_preamble(header) or tiff.accepts_header(header):
                return True
            if heif.accepts_header(header):
                return True
            with Image.open(stream, formats=pillow.ALLOWED_FORMATS):
                return True
    except Exception as error:
        return isinstance(error, Image.DecompressionBombError)


@contextmanager
def suppress_decoder_messages() -> Iterator[None]:
    """Hide the warnings and log records that the libraries emit for individual files.

    This changes global state, so enter it in the thread that starts the decoding threads.
    """
    levels = {logger: logger.level for logger in map(logging.getLogger, _LIBRARY_NAMES)}
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def _decode_stream(stream: IO[bytes], resolution: int | None) -> NativeImage:
    header = stream.read(_HEADER_BYTE_COUNT)
    stream.seek(0)
    for decoder in _DECODERS:
        if decoder.accepts_header(header):
            image: NativeImage = decoder.decode_stream(stream)
            return image
    return pillow.decode_stream(stream, resolution)
