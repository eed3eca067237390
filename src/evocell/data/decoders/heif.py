"""HEIC and HEIF photographs, decoded to 8 bits by libheif."""

import re
import struct
from dataclasses import replace
from typing import IO

from evocell.data.decoders.pillow import convert_image
from evocell.data.native_image import NativeImage, check_image_size

_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
# An `ispe` box: its length, type, version and flags, and then an image's coded width and height.
_SIZE_BOX_PATTERN = re.compile(rb"\0\0\0\x14ispe\0\0\0\0(.{8})", re.DOTALL)


def accepts_header(header: bytes) -> bool:
    """Accept HEIF containers, except AVIF, which Pillow decodes."""
    return header[4:8] == b"ftyp" and header[8:12] in _BRANDS and b"avif" not in header[:40]


def decode_stream(stream: IO[bytes]) -> NativeImage:
    """Decode the primary image. libheif applies the container's rotation."""
    import pi_heif  # type: ignore[import-untyped]  # Slow to import.

    content = stream.read()
    # libheif reports only the size after cropping, which may be far below the decoded size.
    for match in _SIZE_BOX_PATTERN.finditer(content):
        coded_width, coded_height = struct.unpack(">II", match[1])
        check_image_size(coded_height, coded_width)
    file = pi_heif.open_heif(content)
    width, height = file.size
    check_image_size(height, width)
    image = convert_image(file.to_pillow())
    return replace(image, decoder="heif", has_unused_frames=len(file) > 1)
