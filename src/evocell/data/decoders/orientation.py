"""The EXIF orientation. `ImageOps.exif_transpose` fails on any tag that it cannot write back."""

from typing import Any

from numpy.typing import NDArray
from PIL import ExifTags, Image

_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation of `image`, or 1 (upright) if it is missing or corrupt."""
    try:
        value = image.getexif().get(ExifTags.Base.Orientation, 1)
        return value[0] if isinstance(value, bytes) else int(value)
    except Exception:  # Pillow raises many exception types for corrupt EXIF data.
        return 1


def swaps_axes(orientation: int) -> bool:
    return orientation in (5, 6, 7, 8)


def apply_orientation(image: Image.Image, orientation: int) -> Image.Image:
    """Return `image` upright; that is `image` itself if `orientation` needs no change."""
    method = _TRANSPOSITIONS.get(orientation)
    return image if method is None else image.transpose(method)


def apply_array_orientation(values: NDArray[Any], orientation: int) -> NDArray[Any]:
    """Return an upright view of `values`, whose first two axes are height and width."""
    if swaps_axes(orientation):
        values = values.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        values = values[:, ::-1]
    if orientation in (3, 4, 7, 8):
        values = values[::-1]
    return values
