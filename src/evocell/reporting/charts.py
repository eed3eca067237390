"""Chart geometry for the SVG templates.

Positions are percentages of the plot area, so a chart stretches to any width without scaling its
text.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from math import ceil, floor, inf, log10
from typing import Literal, NamedTuple

import numpy as np

from evocell.core.units import format_count

_MAX_TICK_COUNT = 6
# Padding at both ends of an axis, as a fraction of the data range.
_PADDING_FRACTION = 0.06
# A logarithmic axis whose ends differ by at most this factor gets evenly spaced tick values.
_MAX_RATIO_FOR_LINEAR_TICKS = 4
# An SVG segment so short that only its round line caps are visible, as a dot.
_DOT_SEGMENT = "h.001"


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage with at most two decimals and no trailing zeros."""
    return f"{round(100 * fraction, 2):g}%"


def format_latency(latency_ms: float, spread_ms: float | None = None) -> str:
    """Format `latency_ms` with three significant digits, and any `spread_ms` with two."""

    def format_number(value: float, digit_count: int) -> str:
        return np.format_float_positional(value, digit_count, fractional=False, trim="-")

    spread = "" if spread_ms is None else f" ± {format_number(spread_ms, 2)}"
    return f"{format_number(latency_ms, 3)}{spread} ms"


@dataclass(frozen=True)
class Series:
    """One data series of a chart.

    Attributes:
        name: The legend text.
        points: Pairs of x and y values.
        kind: How to draw the points. "error_bars" is a line with a marker and a bar at each point.
        css_class: The class in `figures.css` that sets the color.
        intervals: For "error_bars", the lower and upper y value of each point.
        tooltips: For "error_bars", the tooltip of each point.
    """

    name: str
    points: Sequence[tuple[float, float]]
    _: KW_ONLY
    kind: Literal["scatter", "line", "error_bars"]
    css_class: str
    intervals: Sequence[tuple[float, float]] = ()
    tooltips: Sequence[str] = ()


@dataclass(frozen=True)
class Scale:
    """The title, tick format and type of an axis.

    Ticks are within `bounds` and, with `is_integer`, are integers.
    """

    label: str
    format_tick: Callable[[float], str] = format_count
    _: KW_ONLY
    is_logarithmic: bool = False
    is_integer: bool = False
    bounds: tuple[float, float] = (-inf, inf)


def create_percent_scale(label: str) -> Scale:
    return Scale(label, format_percent, bounds=(0, 1))


class Tick(NamedTuple):
    position: float
    label: str


class Axis:
    """Maps values to positions from 0 to 100, over a range that contains all of `values`."""

    def __init__(self, scale: Scale, values: Iterable[float]) -> None:
        self.label = scale.label
        self._scale = scale
        coordinates = [self._transform_value(value) for value in values]
        lower, upper = min(coordinates), max(coordinates)
        padding = _PADDING_FRACTION * (upper - lower)
        if not padding:
            # All values are equal, and the axis still needs a nonzero range.
            padding = 0.3 if scale.is_logarithmic else (0.05 * abs(upper) or 0.05)
        self._lower = lower - padding
        self._upper = upper + padding

    def get_position(self, value: float) -> float:
        offset = self._transform_value(value) - self._lower
        return round(100 * offset / (self._upper - self._lower), 2)

    @property
    def ticks(self) -> list[Tick]:
        """The finest grid of round values that has at most `_MAX_TICK_COUNT` within the axis."""
        is_logarithmic = self._scale.is_logarithmic
        min_value = 10**self._lower if is_logarithmic else self._lower
        max_value = 10**self._upper if is_logarithmic else self._upper
        lower_bound, upper_bound = self._scale.bounds
        min_value, max_value = max(min_value, lower_bound), min(max_value, upper_bound)
        if is_logarithmic and max_value > _MAX_RATIO_FOR_LINEAR_TICKS * min_value:
            grids = _list_logarithmic_grids(self._lower, self._upper)
        else:
            grids = _list_linear_grids(min_value, max_value, is_integer=self._scale.is_integer)
        grids = [[value for value in grid if min_value <= value <= max_value] for grid in grids]
        values = next((grid for grid in grids if len(grid) <= _MAX_TICK_COUNT), grids[-1])
        return [Tick(self.get_position(value), self._scale.format_tick(value)) for value in values]

    def _transform_value(self, value: float) -> float:
        return log10(value) if self._scale.is_logarithmic else value


def _list_logarithmic_grids(min_exponent: float, max_exponent: float) -> list[list[float]]:
    """Return candidate tick values between two powers of ten, from the finest grid to coarsest."""
    exponents = range(floor(min_exponent), ceil(max_exponent) + 1)
    grids = [
        [mantissa * 10.0**exponent for exponent in exponents for mantissa in mantissas]
        for mantissas in ((1, 2, 5), (1, 3), (1,))
    ]
    alternate_decades = grids[-1][::2]
    return [*grids, alternate_decades]


def _list_linear_grids(
    min_value: float, max_value: float, *, is_integer: bool
) -> list[list[float]]:
    """Return evenly spaced candidate tick values, from the finest grid to the coarsest."""
    base_step = 10.0 ** floor(log10((max_value - min_value) / _MAX_TICK_COUNT))
    steps = [multiplier * base_step for multiplier in (1, 2, 5, 10, 20)]
    if is_integer:
        steps = [max(1, step) for step in steps]
    return [
        [index * step for index in range(floor(min_value / step), ceil(max_value / step) + 1)]
        for step in steps
    ]


class Chart:
    """Two axes fitted to `all_series`. Empty series are dropped, so `series` may be empty."""

    def __init__(self, x_scale: Scale, y_scale: Scale, all_series: Iterable[Series]) -> None:
        self.series = [series for series in all_series if series.points]
        points = [point for series in self.series for point in series.points] or [(1, 1)]
        interval_bounds = [
            bound for series in self.series for interval in series.intervals for bound in interval
        ]
        self.x_axis = Axis(x_scale, [x for x, _ in points])
        self.y_axis = Axis(y_scale, [y for _, y in points] + interval_bounds)

    def get_svg_y(self, value: float) -> float:
        """Return the position of the y `value` measured from the top, as SVG requires."""
        return round(100 - self.y_axis.get_position(value), 2)

    def format_path(self, series: Series) -> str:
        """Return the `d` attribute of the SVG path that draws `series`."""
        coordinates = [
            f"{self.x_axis.get_position(x)} {self.get_svg_y(y)}" for x, y in series.points
        ]
        if series.kind == "scatter":
            return "".join(f"M{point}{_DOT_SEGMENT}" for point in dict.fromkeys(coordinates))
        # The final dot keeps a line with a single point visible.
        return "M" + "L".join(coordinates) + _DOT_SEGMENT
