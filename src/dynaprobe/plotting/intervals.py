"""Draws estimates with their intervals.

An `interval` argument has shape (3, point): the estimate, the lower bound and the upper bound, as
`scales.stack_interval` returns them.
"""

import numpy as np
from matplotlib.axes import Axes

from dynaprobe.core.arrays import Array
from dynaprobe.plotting.style import LineProperties


def compute_dodged_positions(row_count: int, series_index: int, series_count: int, spacing: float) -> Array:
    """Return one series' y positions, shape (row,), when `series_count` series share each row, `spacing` apart."""
    return np.arange(row_count) + (series_index - (series_count - 1) / 2) * spacing


def draw_intervals(
    ax: Axes,
    y: Array,
    interval: Array,
    marker: LineProperties,
    *,
    line_width: float = 1.0,
    line_color: str | None = None,
    bar_height: float = 0.0,
) -> None:
    """Draw a marker at each estimate, and a horizontal line over its interval. NaN values are omitted.

    Args:
        ax: The axes to draw on.
        y: The vertical positions, shape (point,).
        interval: Shape (3, point).
        marker: Keyword arguments of `Axes.plot` for the markers. They must include "color".
        line_width: The width of the interval lines in points, or 0 for no lines.
        line_color: The color of the interval lines. The default is the marker's color.
        bar_height: The height of a translucent bar from 0 to each estimate, or 0 for no bars.
    """
    estimate, low, high = interval
    if bar_height:
        finite = np.isfinite(estimate)
        ax.barh(y[finite], estimate[finite], bar_height, color=marker["color"], alpha=0.22, linewidth=0)
    if line_width:
        ax.hlines(y, low, high, line_color or marker["color"], linewidth=line_width, zorder=3)
    ax.plot(estimate, y, **{"linestyle": "", "zorder": 5, **marker})


def draw_cross_intervals(ax: Axes, x: Array, y: Array, color: str, alpha: float | None = None) -> None:
    """Draw the horizontal and vertical interval of each point of a scatter plot. `x` and `y` are (3, point)."""
    ax.hlines(y[0], x[1], x[2], color, linewidth=0.5, alpha=alpha)
    ax.vlines(x[0], y[1], y[2], color, linewidth=0.5, alpha=alpha)
