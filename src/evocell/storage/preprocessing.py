"""The stored description of how images are converted to a network's 8-bit input."""

from dataclasses import dataclass


@dataclass(frozen=True)
class IntensityScale:
    """The linear map from `low` to black and from `high` to white. Other values are clipped.

    Attributes:
        low: One value per input channel, in the units of the images.
        high: One value per input channel, greater than that of `low`.
    """

    low: tuple[float, ...]
    high: tuple[float, ...]


@dataclass(frozen=True)
class Preprocessing:
    """The conversion of a data set's images, which its models apply to every later image.

    Attributes:
        scale: Applies to images of more than 8 bits. None for a data set of 8-bit images.
        dtypes: The sample types in the data set, such as "uint16".
        decoders: The decoders that the data set needs, which the model card includes.
        scales_each_image: Whether Pillow converts the images: each deep grayscale image is scaled
            by its own minimum and maximum, and a fourth band is alpha or is dropped.
        uses_pillow_only: With `scales_each_image`, whether a file is unreadable if Pillow cannot
            decode it. This keeps the set of images of a stored training unchanged.
    """

    scale: IntensityScale | None = None
    dtypes: tuple[str, ...] = ("uint8",)
    decoders: tuple[str, ...] = ("pillow",)
    scales_each_image: bool = False
    uses_pillow_only: bool = False

    @property
    def graph_scale(self) -> IntensityScale | None:
        """The scale inside the ONNX graph. With any 8-bit images, the input stays in [0, 1]."""
        return None if "uint8" in self.dtypes else self.scale


DEFAULT_PREPROCESSING = Preprocessing()
