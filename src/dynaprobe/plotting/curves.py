"""Grids of small panels with one curve per model."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from dynaprobe.plotting import style
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.scales import DEFAULT_BOUNDS, compute_axis_limits, set_plain_ticks, stack_interval
from dynaprobe.stats.intervals import INTERVAL_SUFFIXES

DEPTH_LABEL = "Depth (fraction of the blocks)"
MAX_COLUMNS = 5
DASHED = (0, (2.5, 1.5))
CONTROL_LEGEND_LINE = style.NEUTRAL.get_marker_properties(hollow=True) | {
    "linestyle": DASHED,
    "linewidth": 0.6,
}


def set_heading(subfigure: SubFigure, text: str) -> None:
    """Set the bold, left-aligned title of `subfigure`."""
    subfigure.suptitle(text, x=0.007, ha="left", size=style.FONT_SIZE + 1, weight="bold")


def set_subtitle(ax: Axes, text: str, inches: float = 2.0) -> None:
    """Set the title of one panel, wrapped to a width of `inches`."""
    ax.set_title(style.wrap_text(text, inches), size=style.FONT_SIZE, weight="normal")


def compute_grid_height(panel_count: int, row_inches: float = 1.15) -> float:
    """Return the height in inches of a grid of `panel_count` panels."""
    return 0.45 + row_inches * math.ceil(panel_count / MAX_COLUMNS)


def format_parameter_titles(table: xr.Dataset) -> list[str]:
    """Return "Name (code)" for each parameter of `table`."""
    pairs = zip(table["parameter_name"].values, table["parameter"].values, strict=True)
    return [f"{style.capitalize_first(name)} ({code})" for name, code in pairs]


def compute_grid_shape(panel_count: int) -> tuple[int, int]:
    """Return the numbers of rows and columns of a grid of `panel_count` panels."""
    rows = math.ceil(panel_count / MAX_COLUMNS)
    return rows, math.ceil(panel_count / rows)


def add_panel_grid(
    subfigure: SubFigure, titles: Sequence[str], title: str, x_label: str, y_label: str
) -> list[Axes]:
    """Add one panel per entry of `titles`, with tick labels only on the outer panels, and return their axes."""
    rows, columns = compute_grid_shape(len(titles))
    cells = subfigure.add_gridspec(rows, columns)
    axes = [subfigure.add_subplot(cells[divmod(index, columns)]) for index in range(len(titles))]
    for index, (ax, panel_title) in enumerate(zip(axes, titles, strict=True)):
        set_subtitle(ax, panel_title, style.WIDTH / columns - 0.25)
        ax.tick_params(labelleft=index % columns == 0, labelbottom=index + columns >= len(titles))
    set_heading(subfigure, title)
    subfigure.supxlabel(x_label)
    subfigure.supylabel(y_label)
    return axes


def set_y_scale(
    axes: Sequence[Axes],
    table: xr.Dataset,
    *variables: str,
    guides: Sequence[float] = (0, 1),
    bounds: tuple[float, float] = DEFAULT_BOUNDS,
) -> None:
    """Give `axes` common y limits that cover `variables` and their intervals, and draw a line at each of `guides`."""
    limits = compute_axis_limits([stack_interval(table, variable) for variable in variables], guides, bounds)
    for ax in axes:
        ax.set_ylim(limits)
        set_plain_ticks(ax.yaxis, max_ticks=4)
        for guide in guides:
            ax.axhline(guide, color=style.RULE, linewidth=0.6, zorder=0.5)


def set_depth_scale(axes: Sequence[Axes]) -> None:
    """Set the x axes to relative depth, from 0 to 1."""
    for ax in axes:
        ax.set_xlim(-0.03, 1.05)
        set_plain_ticks(ax.xaxis, max_ticks=3)


def summarize_over_parameters(table: xr.Dataset, *variables: str) -> xr.Dataset:
    """Return `depth` and each variable's median over the parameters, with the quartiles as its interval."""
    summary = table[["depth"]]
    for name in variables:
        values = table[name].transpose("parameter", "model", "layer").values
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            quantiles = np.nanquantile(values, (0.5, 0.25, 0.75), axis=0)
        for suffix, quantile in zip(INTERVAL_SUFFIXES, quantiles, strict=True):
            summary[name + suffix] = ("model", "layer"), quantile
    return summary


def draw_curves(
    page: Page,
    ax: Axes,
    table: xr.Dataset,
    x: str,
    y: str,
    *,
    control: bool = False,
    whiskers: bool = False,
    connect_gaps: bool = False,
) -> None:
    """Plot the variable `y`, (model, point), against `x`, with one curve per style of `page`.

    Intervals are bands, or vertical lines if `whiskers`. A `control` has a dashed line and hollow markers.
    A NaN interrupts a curve, unless `connect_gaps`.
    """
    values = stack_interval(table, y)
    x_values = table[x].broadcast_like(table[y]).transpose(*table[y].dims).values
    for index, series_style in enumerate(page.styles.values()):
        points = np.isfinite(values[0, index]) if connect_gaps else slice(None)
        model_x, (estimate, low, high) = x_values[index][points], values[:, index][:, points]
        if whiskers:
            ax.vlines(model_x, low, high, series_style.color, linewidth=0.8)
        elif np.isfinite(low).any():
            ax.fill_between(model_x, low, high, color=series_style.color, alpha=0.15, linewidth=0)
        marker = series_style.get_marker_properties(hollow=control)
        marker["markersize"] *= 1 if whiskers else 0.7
        marker_interval = 1 if whiskers else max(1, np.isfinite(estimate).sum() // 6)
        line = (
            {"linestyle": DASHED, "linewidth": 0.6, "zorder": 2}
            if control
            else {"linewidth": 0.9, "zorder": 3}
        )
        ax.plot(model_x, estimate, markevery=marker_interval, **marker, **line)
    if not control and np.isnan(values[0]).all():
        ax.text(0.5, 0.5, "undefined", color=style.MUTED, ha="center", va="center", transform=ax.transAxes)
