"""16-bit PNG with color or alpha, which Pillow would truncate to 8 bits."""

from dataclasses import replace
from typing import IO

import numpy as np
from PIL import Image

from evocell.data.decoders.orientation import apply_array_orientation, read_orientation
from evocell.data.native_image import NativeImage, check_image_size, make_native_image

_SIGNATURE = b"\x89PNG"
# The bit depth and color type in the IHDR chunk: RGB, grayscale with alpha, and RGBA.
_DEEP_LAYOUTS = (b"\x10\x02", b"\x10\x04", b"\x10\x06")
_WHITE = 65535


def accepts_header(header: bytes) -> bool:
    return header.startswith(_SIGNATURE) and header[24:26] in _DEEP_LAYOUTS


def decode_stream(stream: IO[bytes]) -> NativeImage:
    """Decode `stream`, compositing any transparency onto mid-gray."""
    import imagecodecs  # Slow to import.

    # Opening checks the pixel count. Without EXIF data before the pixels, Pillow would decode them.
    with Image.open(stream, formats=("PNG",)) as image:
        check_image_size(image.height, image.width, len(image.getbands()))
        orientation = read_orientation(image) if "exif" in image.info else 1
        is_animated = getattr(image, "is_animated", False)
    stream.seek(0)
    values = apply_array_orientation(imagecodecs.png_decode(stream.read()), orientation)
    if values.shape[2] in (2, 4):
        opacity = values[:, :, -1:] / np.float32(_WHITE)
        values = values[:, :, :-1] * opacity + (1 - opacity) * (_WHITE / 2)
    decoded = make_native_image(values, decoder="png", dtype="uint16")
    return replace(decoded, has_unused_frames=is_animated)
