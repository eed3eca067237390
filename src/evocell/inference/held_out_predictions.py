"""`held_out.npz`: a model's results on its test images, which set thresholds for a precision.

The validation images cannot, because they selected the model and fitted its temperature.
"""

import warnings
from dataclasses import dataclass, fields
from math import inf
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from evocell.core.errors import PACKAGE_PREFIX, UsageError
from evocell.evaluation.operating_point import (
    PrecisionCurve,
    PrecisionWarning,
    check_min_precision,
    compute_precision_curve,
    describe_unattainable_precision,
)
from evocell.inference.array_files import read_arrays, write_arrays
from evocell.storage.model_directory import HELD_OUT_FILE

_FOLD_COUNT = 20


@dataclass(frozen=True)
class HeldOutPredictions:
    """One entry per test image.

    Attributes:
        digests: The content digest of the image.
        confidences: The result of `get_confidences`.
        is_correct: Whether the predicted class is the label.
    """

    digests: NDArray[np.uint64]
    confidences: NDArray[np.float64]
    is_correct: NDArray[np.bool_]

    def write(self, model_directory: Path) -> None:
        write_arrays(model_directory / HELD_OUT_FILE, vars(self))

    @classmethod
    def read(cls, model_directory: Path) -> Self:
        """Read the file in `model_directory`; raise `UsageError` if there is no intact one."""
        file = model_directory / HELD_OUT_FILE
        if not file.exists():
            raise UsageError(
                f"min_precision (--min-precision) needs the test results in {file}, which is "
                "missing; finish the model's search or training, or fine-tune it with train."
            )
        return cls(*read_arrays(file, (field.name for field in fields(cls))))

    def compute_curve(self) -> PrecisionCurve:
        return compute_precision_curve(self.confidences, self.is_correct)

    def fit_threshold(self, min_precision: float) -> float:
        """Return the lowest confidence to accept; or warn, and return infinity."""
        check_min_precision(min_precision)
        curve = self.compute_curve()
        threshold = curve.select_threshold(min_precision)
        if threshold == inf:
            message = describe_unattainable_precision(curve, min_precision)
            warnings.warn(message, PrecisionWarning, skip_file_prefixes=(PACKAGE_PREFIX,))
        return threshold

    def cross_fit_thresholds(
        self, digests: NDArray[np.uint64], min_precision: float
    ) -> NDArray[np.float64]:
        """Return a threshold for each of the test images `digests`, fitted without its fold."""
        folds = digests % _FOLD_COUNT
        thresholds = np.empty(len(digests))
        for fold in np.unique(folds):
            is_used = self.digests % _FOLD_COUNT != fold
            curve = compute_precision_curve(self.confidences[is_used], self.is_correct[is_used])
            thresholds[folds == fold] = curve.select_threshold(min_precision)
        return thresholds
