"""Precision against coverage, as a chart and as the outcome of some values of `min_precision`."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evocell.evaluation.operating_point import CONFIDENCE_LEVEL, PrecisionCurve
from evocell.reporting.charts import Chart, Series, create_percent_scale

_MIN_PRECISIONS = (0.8, 0.9, 0.95, 0.99)
# Below this coverage, the lower bound would stretch the axis and shows only the sample's size.
_MIN_PLOTTED_COVERAGE = 0.1
_MAX_POINT_COUNT = 200


class OperatingPointRow(NamedTuple):
    """The `coverage` at `min_precision`; 0 if the images cannot establish that precision."""

    min_precision: float
    coverage: float


def list_operating_points(curve: PrecisionCurve) -> list[OperatingPointRow]:
    """Return the coverage of the threshold that `predict` would use for each listed precision."""
    rows = []
    for min_precision in _MIN_PRECISIONS:
        is_accepted = curve.thresholds >= curve.select_threshold(min_precision)
        coverage = float(curve.coverages[is_accepted].max(initial=0))
        rows.append(OperatingPointRow(min_precision, coverage))
    return rows


def create_precision_chart(curve: PrecisionCurve) -> Chart:
    """Plot the precision of `curve`, and its lower confidence bound, against coverage."""
    indices = np.flatnonzero(curve.coverages >= _MIN_PLOTTED_COVERAGE)
    if len(indices) > _MAX_POINT_COUNT:
        indices = indices[np.linspace(0, len(indices) - 1, _MAX_POINT_COUNT).astype(int)]

    def create_series(name: str, values: NDArray[np.float64], css_class: str) -> Series:
        points = zip(curve.coverages[indices].tolist(), values[indices].tolist(), strict=True)
        return Series(name, list(points), kind="line", css_class=css_class)

    bound_name = f"lower bound, at {CONFIDENCE_LEVEL:.0%} confidence"
    return Chart(
        create_percent_scale("Coverage (predictions accepted)"),
        create_percent_scale("Precision (accepted and correct)"),
        [
            create_series(bound_name, curve.lower_bounds, "muted"),
            create_series("measured", curve.precisions, "best"),
        ],
    )
