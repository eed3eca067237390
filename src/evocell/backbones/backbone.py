"""A pretrained network whose weights are on disk."""

from dataclasses import dataclass
from pathlib import Path

WEIGHTS_FILENAME = "model.safetensors"
UNKNOWN = "unknown"


@dataclass(frozen=True)
class Backbone:
    """A timm architecture with a file of pretrained weights.

    Attributes:
        name: `ARCHITECTURE.TAG`, as timm names it. The tag of a local directory is `local-` and
            the first 8 digits of `sha256`.
        weights_file: A safetensors file with the state dict of the timm model.
        sha256: The hexadecimal SHA-256 digest of `weights_file`.
        mean: The mean to subtract from each RGB channel, for pixel values from 0 to 1.
        std: The standard deviation by which to divide each channel.
        license: The license of the weights, or "unknown".
        pretraining_data: The data sets on which the weights were trained, or "unknown".
    """

    name: str
    weights_file: Path
    sha256: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    license: str
    pretraining_data: str

    @property
    def architecture(self) -> str:
        """The name of the timm architecture, without the tag."""
        return self.name.partition(".")[0]
