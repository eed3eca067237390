"""A decoded image at its own bit depth and band count, and the limits on its size."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evocell.core.errors import UsageError

# Pillow raises DecompressionBombError above this pixel count.
MAX_PIXEL_COUNT = 178_956_970
MAX_SAMPLE_COUNT = 3 * MAX_PIXEL_COUNT
MAX_BAND_COUNT = 256
# Values that mean "no data" by convention, whether or not the file declares them.
NO_DATA_VALUES = (-9999, -32768, -99999)
MIN_NO_DATA_MAGNITUDE = 1e19


class ImageError(UsageError):
    """An image that is intact but cannot be used. The message omits its subject, the image."""

    def with_name(self, name: object) -> UsageError:
        """Return this error as a sentence about the image called `name`."""
        return UsageError(f"{name} {self}")


class ImageWarning(UserWarning):
    """An image got no prediction, or one that is unreliable."""


@dataclass(frozen=True, slots=True)
class NativeImage:
    """An upright image, before scaling and resizing.

    Attributes:
        content: A Pillow image in mode L or RGB, or an array of shape (height, width, band). An
            array is uint8, or float32 with NaN for no data.
        dtype: The name of the sample type in the file or array.
        decoder: The name of the decoder that read it.
        may_have_alpha: Whether the last of four bands may be opacity.
        array_maximum: For an array that stores an 8-bit image in a wider type, the value of white.
        undrafted_size: For a JPEG decoded at a reduced scale, its full width and height.
        has_unused_frames: Whether the file has further pages or frames, other than previews.
    """

    content: Image.Image | NDArray[Any]
    dtype: str = "uint8"
    decoder: str = "pillow"
    may_have_alpha: bool = False
    array_maximum: float | None = None
    undrafted_size: tuple[int, int] | None = None
    has_unused_frames: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        """The height, width and band count at full resolution."""
        if isinstance(self.content, Image.Image):
            width, height = self.undrafted_size or self.content.size
            return height, width, 1 if self.content.mode == "L" else 3
        height, width, band_count = self.content.shape
        return height, width, band_count


def make_native_image(
    values: NDArray[Any],
    *,
    decoder: str,
    dtype: str | None = None,
    is_missing: NDArray[np.bool_] | None = None,
    may_have_alpha: bool = False,
) -> NativeImage:
    """Wrap `values`, of shape (height, width) or (height, width, band).

    Args:
        values: Samples of any real type. They are not modified.
        decoder: See `NativeImage`.
        dtype: The stored sample type, if it differs from that of `values`.
        is_missing: The samples that the file declares as no data. Ignored for uint8.
        may_have_alpha: See `NativeImage`.
    """
    dtype = dtype or values.dtype.name
    if dtype != "uint8":
        with np.errstate(over="ignore"):
            values = values.astype(np.float32)
        # The range rules out most images quickly. With NaN, it does not.
        if not (values.min() > max(NO_DATA_VALUES) and values.max() <= MIN_NO_DATA_MAGNITUDE):
            is_marker = np.isin(values, NO_DATA_VALUES) | (np.abs(values) > MIN_NO_DATA_MAGNITUDE)
            values[is_marker] = np.nan
        if is_missing is not None:
            values[is_missing] = np.nan
    content = wrap_pixels(np.atleast_3d(values))
    return NativeImage(content, dtype=dtype, decoder=decoder, may_have_alpha=may_have_alpha)


def wrap_pixels(values: NDArray[Any]) -> Image.Image | NDArray[Any]:
    """Return uint8 `values` with 1 or 3 bands as a Pillow image, and any others unchanged."""
    if values.dtype != np.uint8 or values.shape[2] not in (1, 3):
        return values
    return Image.fromarray(values[:, :, 0] if values.shape[2] == 1 else values)


def check_image_size(height: int, width: int, band_count: int = 1) -> None:
    """Raise `ImageError` if an image of this shape exceeds a limit. Call it before decoding."""
    if height * width > MAX_PIXEL_COUNT:
        raise make_pixel_limit_error()
    if band_count > MAX_BAND_COUNT or height * width * band_count > MAX_SAMPLE_COUNT:
        raise ImageError(
            f"has {band_count:,} bands of {height:,}x{width:,} pixels and the limits are "
            f"{MAX_BAND_COUNT} bands and {MAX_SAMPLE_COUNT:,} values; downscale or remove it."
        )


def make_pixel_limit_error() -> ImageError:
    return ImageError(f"exceeds the limit of {MAX_PIXEL_COUNT:,} pixels; downscale or remove it.")
