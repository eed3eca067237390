"""A sparse confusion matrix and its views in the report, for two classes or for thousands."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

_MAX_HEATMAP_RESOLUTION = 500
_HEATMAP_COLOR = "#3b82f6"
_MAX_FREQUENT_ERROR_COUNT = 10


class ClassScore(NamedTuple):
    """The F1 score of a class, and the number of images with that true label."""

    class_name: str
    f1: float
    image_count: int


class ConfusionMatrix:
    """Image counts by true label (row) and predicted label (column).

    Args:
        cells: The true label, predicted label and image count of each nonzero cell.
        class_names: The name of each label.
    """

    def __init__(self, cells: Sequence[tuple[int, int, int]], class_names: Sequence[str]) -> None:
        self.class_names = class_names
        self._class_count = len(class_names)
        self._true_labels, self._predicted_labels, self._counts = np.array(cells).T
        self._row_totals = np.bincount(self._true_labels, self._counts, self._class_count)

    @property
    def table_width(self) -> int:
        """The width in digits of a row of the dense matrix, with padding between its cells."""
        return self._class_count * (len(str(max(self._counts.max(), self._class_count))) + 1)

    def get_rows(self) -> list[list[tuple[int, float]]]:
        """Return the dense matrix, with each cell as its count and its fraction of the row."""
        matrix = np.zeros((self._class_count, self._class_count), np.int64)
        matrix[self._true_labels, self._predicted_labels] = self._counts
        return [[(count, count / max(1, sum(row))) for count in row] for row in matrix.tolist()]

    def encode_heatmap(self) -> str:
        """Return the row-normalized matrix as a base64 PNG.

        Values are encoded as opacity, which suits both light and dark backgrounds. With more
        classes than pixels, a pixel shows the maximum of its cells.
        """
        resolution = min(self._class_count, _MAX_HEATMAP_RESOLUTION)
        rows = self._true_labels * resolution // self._class_count
        columns = self._predicted_labels * resolution // self._class_count
        cell_fractions = self._counts / self._row_totals[self._true_labels]
        pixel_fractions = np.zeros((resolution, resolution))
        np.maximum.at(pixel_fractions, (rows, columns), cell_fractions)

        image = Image.new("RGBA", (resolution, resolution), _HEATMAP_COLOR)
        image.putalpha(Image.fromarray((255 * np.sqrt(pixel_fractions)).astype(np.uint8)))
        buffer = io.BytesIO()
        image.save(buffer, "PNG")
        return base64.b64encode(buffer.getvalue()).decode()

    def get_frequent_errors(self) -> list[tuple[str, str, int]]:
        """Return the true class, predicted class and count of the largest off-diagonal cells."""
        off_diagonal = np.flatnonzero(self._true_labels != self._predicted_labels)
        descending = off_diagonal[np.argsort(-self._counts[off_diagonal], kind="stable")]
        return [
            (
                self.class_names[self._true_labels[index]],
                self.class_names[self._predicted_labels[index]],
                int(self._counts[index]),
            )
            for index in descending[:_MAX_FREQUENT_ERROR_COUNT]
        ]

    def compute_class_scores(self) -> list[ClassScore]:
        """Return the F1 score of each class that occurs or was predicted, lowest first."""
        diagonal_counts = self._counts * (self._true_labels == self._predicted_labels)
        true_positives = np.bincount(self._true_labels, diagonal_counts, self._class_count)
        column_totals = np.bincount(self._predicted_labels, self._counts, self._class_count)
        denominators = self._row_totals + column_totals
        scores = (
            ClassScore(
                class_name=self.class_names[label],
                f1=2 * true_positives[label] / denominators[label],
                image_count=int(self._row_totals[label]),
            )
            for label in np.flatnonzero(denominators).tolist()
        )
        return sorted(scores, key=lambda score: score.f1)
