"""Line charts as SVG paths. Their labels are HTML, so they keep their size at every page width."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, floor, log10
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dynaprobe.core.arrays import Array

# The width and height of the SVG view box. A position is in thousandths of the plot area.
VIEW_SIZE = 1000
MAX_TICK_INTERVALS = 5
# A value may lie beyond the outermost tick by this fraction of the distance between ticks.
MAX_EXCESS = 0.25


class Line(NamedTuple):
    """A curve through (x, y). With `upper`, it is the band between `y` and `upper`. NaN leaves a gap."""

    css_class: str
    x: ArrayLike
    y: ArrayLike
    upper: ArrayLike | None = None


@dataclass(frozen=True)
class Chart:
    """The paths with their CSS classes, and the tick labels with their distance from the left or top in percent."""

    paths: Sequence[tuple[str, str]]
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]
    shaded_from: float | None


def build_chart(
    lines: Sequence[Line],
    x_ticks: Sequence[tuple[float, str]],
    *,
    y_includes: Sequence[float] = (),
    y_format: str = ",.12g",
    shaded_from: float | None = None,
) -> Chart:
    """Scale `lines` to a common plot area.

    Args:
        lines: In drawing order.
        x_ticks: The x value and the label of each tick.
        y_includes: Values that the y axis must cover, besides those of the lines.
        y_format: The format specification of the y axis' labels.
        shaded_from: The x value from which the background is shaded.
    """
    x_values = np.concatenate([np.ravel(line.x) for line in lines]).astype(float)
    y_arrays = [np.ravel(values) for line in lines for values in (line.y, line.upper) if values is not None]
    y_values = np.concatenate([*y_arrays, y_includes])
    y_values = y_values[np.isfinite(y_values)]
    y_ticks = compute_ticks(y_values)
    y_limits = np.min(y_values, initial=y_ticks[0]), np.max(y_values, initial=y_ticks[-1])
    x_limits = x_values.min() - 0.5 * (not np.ptp(x_values)), x_values.max() + 0.5 * (not np.ptp(x_values))

    def scale_x(x: ArrayLike) -> Array:
        return np.asarray(np.interp(np.asarray(x, float), x_limits, (0, VIEW_SIZE)))

    def scale_y(y: ArrayLike) -> Array:
        return np.asarray(np.interp(np.asarray(y, float), y_limits, (VIEW_SIZE, 0)))

    paths = []
    for line in lines:
        x, y = scale_x(line.x), scale_y(line.y)
        if line.upper is not None:
            x, y = np.concatenate([x, x[::-1]]), np.concatenate([y, scale_y(line.upper)[::-1]])
        paths.append((line.css_class, _format_path(x, y)))
    return Chart(
        [(css_class, path) for css_class, path in paths if path],
        [(round(float(scale_x(x)) / 10, 1), label) for x, label in x_ticks],
        [(round(float(scale_y(y)) / 10, 1), _format_tick(y, y_format)) for y in y_ticks],
        None if shaded_from is None else round(float(scale_x(shaded_from)) / 10, 1),
    )


def compute_ticks(values: Array) -> list[float]:
    """Return evenly spaced round numbers that enclose `values`, except for a small excess at either end."""
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    if high - low <= 1e-9 * abs(high):
        low, high = low - (abs(low) or 1) / 10, high + (abs(high) or 1) / 10
    min_step = (high - low) / MAX_TICK_INTERVALS
    magnitude = 10.0 ** floor(log10(min_step))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if factor * magnitude >= min_step * (1 - 1e-9))
    return [
        index * step for index in range(floor(low / step + MAX_EXCESS), ceil(high / step - MAX_EXCESS) + 1)
    ]


def _format_tick(value: float, specification: str) -> str:
    for limit, suffix in ((1e12, "T"), (1e9, "B"), (1e6, "M")):
        if abs(value) >= limit:
            return f"{value / limit:.6g}{suffix}"
    return format(value, specification)


def _format_path(x: Array, y: Array) -> str:
    """A point between two gaps becomes a segment of length 0, which a round line cap shows as a dot."""
    is_defined = np.isfinite(y)
    follows_point = np.append(False, is_defined[:-1])
    return "".join(
        f" {x[index]:.0f},{y[index]:.0f}"
        if follows_point[index]
        else f"M{x[index]:.0f},{y[index]:.0f}h0L{x[index]:.0f},{y[index]:.0f}"
        for index in np.flatnonzero(is_defined)
    )
