"""The schema of `reviews/NAME.json`: a model's errors on the test images, for the report.

The file contains thumbnails of test images, so it is kept in the run directory, outside the model
directory that users distribute.
"""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from evocell.storage.versioning import VersionedModel


class Misclassification(NamedTuple):
    """A misclassified test image. `probability` is that of `predicted_label`."""

    name: str
    label: int
    predicted_label: int
    probability: float
    jpeg_base64: str


class ActivationMap(NamedTuple):
    """A class activation map over a whole image: rows of `width` bytes, from 0 to 255."""

    width: int
    levels_base64: str

    @classmethod
    def from_contributions(cls, contributions: NDArray[np.floating]) -> Self:
        """Scale `contributions`, shape (height, width), from their minimum to their maximum."""
        fractions = (contributions - contributions.min()) / (np.ptp(contributions) or 1)
        levels = np.round(255 * fractions).astype(np.uint8)
        return cls(levels.shape[1], base64.b64encode(levels.tobytes()).decode())

    def to_fractions(self) -> NDArray[np.floating]:
        """Return the map with values from 0 to 1, shape (height, width)."""
        levels = np.frombuffer(base64.b64decode(self.levels_base64), np.uint8)
        return levels.reshape(-1, self.width) / 255


class ErrorAnalysis(VersionedModel):
    kind = "error_analysis"

    # The nonzero cells of the confusion matrix: true label, predicted label, image count.
    confusion: list[tuple[int, int, int]]
    # In order of descending confidence.
    misclassifications: list[Misclassification]
    # For the predicted labels of the first misclassifications.
    activation_maps: Sequence[ActivationMap] = ()


def get_error_analysis_path(run_directory: Path, model_name: str) -> Path:
    return run_directory / "reviews" / f"{model_name}.json"
