"""The pixel ranges that a teacher may expect."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evocell.core.types import PixelRange


class InputNormalization(NamedTuple):
    """The transformation `(pixels - mean) / std` of pixels in [0, 1]."""

    description: str
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def apply(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Normalize `pixels`, whose last axis is the channel."""
        mean = np.resize(self.mean, pixels.shape[-1])
        std = np.resize(self.std, pixels.shape[-1])
        return np.asarray((pixels - np.float32(255 * mean)) / np.float32(255 * std))


# ImageNet's statistics come first, because timm and torchvision use them for most models.
NORMALIZATIONS: dict[PixelRange, InputNormalization] = {
    "imagenet": InputNormalization(
        "normalized as for ImageNet", (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    ),
    "-1..1": InputNormalization("from -1 to 1", (0.5,), (0.5,)),
    "0..1": InputNormalization("from 0 to 1", (0.0,), (1.0,)),
    "0..255": InputNormalization("from 0 to 255", (0.0,), (1 / 255,)),
}
