"""Interval plots with one row per parameter or law, and one line per model within each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.markers import CARETLEFT, CARETRIGHT
from matplotlib.transforms import offset_copy
from matplotlib.typing import LineStyleType

from dynaprobe.core.arrays import Array
from dynaprobe.plotting import style
from dynaprobe.plotting.intervals import compute_dodged_positions, draw_intervals
from dynaprobe.plotting.page import Page, add_legend
from dynaprobe.plotting.scales import DEFAULT_BOUNDS, compute_axis_limits, set_plain_ticks, stack_interval

LABEL_INCHES = 1.75
ROW_FILL_FRACTION = 0.8  # the fraction of a row's height that its models occupy
LINE_INCHES, MIN_LINE_INCHES, MAX_HEIGHT_INCHES = 0.085, 0.052, 6.5
# With more models, full-size markers of adjacent lines would overlap.
MAX_SPARSE_MODEL_COUNT, DENSE_MARKER_SCALE = 5, 0.8


class Mark(NamedTuple):
    """A variable and its marker. A "bar" is a "dot" with a bar from zero; a "rule" is shared by all models."""

    variable: str
    label: str = ""
    marker: Literal["dot", "bar", "ring", "tick", "cross", "rule"] = "dot"
    # Ticks and crosses mostly lie on the model's interval, so their intervals are drawn only if this is set.
    whiskers: bool = False
    # The line style of a rule. Each kind of baseline has its own, which is the same in all figures.
    linestyle: LineStyleType = "solid"


@dataclass(frozen=True)
class Panel:
    """One column of an interval plot: its `title`, x-axis `label`, variables, guide lines and relative `width`."""

    title: str
    label: str
    marks: Sequence[Mark]
    guides: Sequence[float] = (0, 1)
    bounds: tuple[float, float] = DEFAULT_BOUNDS
    log: bool = False
    width: float = 1.0


class Row(NamedTuple):
    """The label of one row. Adjacent rows of one `group` share a background."""

    title: str
    subtitle: str
    group: str


def build_parameter_rows(table: xr.Dataset) -> list[Row]:
    """Return one row per parameter of `table`, grouped by law."""
    names = ("parameter", "parameter_name", "parameter_law_name", "parameter_law")
    return [
        Row(f"{style.capitalize_first(name)} ({code})", law_name, law)
        for code, name, law_name, law in zip(*(table[name].values for name in names), strict=True)
    ]


def compute_rows_height(
    row_count: int, table: xr.Dataset, max_height: float = MAX_HEIGHT_INCHES, line: float = LINE_INCHES
) -> float:
    """Return the height in inches of `row_count` rows with their titles, axes and legends.

    Each model takes up to `line` inches per row, and less if the rows would exceed `max_height` inches.
    """
    model_count = table.sizes["model"]
    row_height = np.clip(
        max_height / row_count,
        model_count * MIN_LINE_INCHES / ROW_FILL_FRACTION,
        model_count * line / ROW_FILL_FRACTION,
    )
    return 1.0 + row_count * max(float(row_height), 0.28)


def drop_undefined_parameters(page: Page, table: xr.Dataset, *variables: str) -> xr.Dataset:
    """Drop the parameters for which all `variables` are NaN, unless none would remain, and note why."""
    counts = [table[name].count(set(table[name].dims) - {"parameter"}) for name in variables]
    is_defined = np.any(counts, axis=0)
    if is_defined.all() or not is_defined.any():
        return table
    remaining, dropped = table.isel(parameter=is_defined), table.isel(parameter=~is_defined)
    # A reason that the remaining parameters have too is that of a model, and their notes give it.
    reasons = [
        reason
        for reason in _list_reasons(dropped, variables)
        if reason not in _list_reasons(remaining, variables)
    ]
    text = "; ".join(reason.rstrip(".") for reason in reasons or _list_reasons(dropped, variables))
    page.add_note(f"Undefined for {', '.join(dropped['parameter'].values)}{': ' if text else ''}{text}.")
    return remaining


def _list_reasons(table: xr.Dataset, variables: Sequence[str]) -> list[str]:
    arrays = [table[f"{name}_reason"].values.ravel() for name in variables if f"{name}_reason" in table]
    return list(dict.fromkeys(str(reason) for array in arrays for reason in array if reason))


def draw_parameter_rows(page: Page, table: xr.Dataset, *panels: Panel) -> None:
    """Fill `page` with `panels` that have one row per parameter of `table` for which any of them is defined."""
    table = drop_undefined_parameters(
        page, table, *(mark.variable for panel in panels for mark in panel.marks)
    )
    (subfigure,) = page.add_subfigures(compute_rows_height(table.sizes["parameter"], table))
    draw_rows(page, subfigure, table, build_parameter_rows(table), panels)


def draw_rows(
    page: Page, subfigure: SubFigure, table: xr.Dataset, rows: Sequence[Row], panels: Sequence[Panel]
) -> list[Axes]:
    """Draw `panels` side by side, and return their axes. A mark's variable is (model, row), or (row,) for a rule."""
    widths = np.array([panel.width for panel in panels])
    axes = list(subfigure.subplots(1, len(panels), width_ratios=list(widths), squeeze=False)[0])
    for ax, panel, width_fraction in zip(axes, panels, widths / widths.sum(), strict=True):
        inches = width_fraction * (style.WIDTH - LABEL_INCHES)
        values = [stack_interval(table, mark.variable) for mark in panel.marks]
        ax.set(xscale="log" if panel.log else "linear", yticks=[], ylim=(len(rows) - 0.5, -0.5))
        ax.set_xlim(compute_axis_limits(values, panel.guides, panel.bounds, panel.log))
        ax.set_title(page.add_panel_letter(panel.title))
        ax.set_xlabel("\n".join(style.wrap_text(line, inches - 0.1) for line in panel.label.split("\n")))
        ax.spines["left"].set_visible(False)
        set_plain_ticks(ax.xaxis, panel.log, max_ticks=int(1 + 2 * inches))
        _draw_background(ax, rows, panel.guides)
        for mark, interval in zip(panel.marks, values, strict=True):
            if mark.marker == "rule":
                _draw_rule(ax, interval, mark.linestyle)
            else:
                _draw_models(page, ax, mark, interval)
            page.add_reason_notes(table, mark.variable)
        for row in np.flatnonzero(np.isnan(np.vstack([interval[0] for interval in values])).all(axis=0)):
            transform = ax.get_yaxis_transform()
            ax.text(0.5, row, "undefined", color=style.MUTED, ha="center", va="center", transform=transform)
        if entries := [
            (mark.label, _get_mark_properties(mark, style.NEUTRAL)) for mark in panel.marks if mark.label
        ]:
            legend_offset = 18 + 9 * len(ax.get_xlabel().split("\n"))
            legend_transform = offset_copy(ax.transAxes, page.figure, y=-legend_offset, units="points")
            add_legend(
                ax,
                entries,
                inches - 0.1,
                loc="upper left",
                bbox_to_anchor=(0, 0),
                bbox_transform=legend_transform,
            )
    _label_rows(axes[0], rows)
    return axes


def _get_mark_properties(mark: Mark, series_style: style.SeriesStyle) -> style.LineProperties:
    strokes: dict[str, style.LineProperties] = {
        "tick": {"marker": "|", "markersize": 5, "markeredgewidth": 0.8},
        "cross": {"marker": "x", "markersize": 3, "markeredgewidth": 0.6},
        "rule": {"linestyle": mark.linestyle, "linewidth": 1.0},
    }
    properties = strokes.get(mark.marker) or series_style.get_marker_properties(hollow=mark.marker == "ring")
    return {"color": style.INK, "linestyle": "", **properties}


def _draw_models(page: Page, ax: Axes, mark: Mark, values: Array) -> None:
    model_count, (left, right) = len(page.styles), ax.get_xlim()
    spacing, is_main = min(ROW_FILL_FRACTION / model_count, 0.32), mark.marker in ("dot", "bar")
    # A filled marker is drawn over a ring, and a tick or cross over both.
    zorder = 5 if is_main else 4 if mark.marker == "ring" else 6
    for index, series_style in enumerate(page.styles.values()):
        estimate = values[0, index]
        y = compute_dodged_positions(len(estimate), index, model_count, spacing)
        properties = _get_mark_properties(mark, series_style)
        properties["markersize"] *= DENSE_MARKER_SCALE if model_count > MAX_SPARSE_MODEL_COUNT else 1
        draw_intervals(
            ax,
            y,
            values[:, index],
            properties | {"zorder": zorder},
            line_width=1.0 if is_main else 0.5 if mark.marker == "ring" or mark.whiskers else 0.0,
            line_color=style.MUTED if mark.whiskers else series_style.color,
            bar_height=0.82 * spacing if mark.marker == "bar" else 0.0,
        )
        for edge, is_outside, arrow in (
            (left, estimate < left, CARETLEFT),
            (right, estimate > right, CARETRIGHT),
        ):
            if is_outside.any():
                ax.plot(
                    [edge] * is_outside.sum(),
                    y[is_outside],
                    marker=arrow,
                    ls="",
                    ms=4,
                    color=series_style.color,
                )
                page.add_note("An arrowhead at the edge of a panel marks a value off its scale.")


def _draw_rule(ax: Axes, values: Array, linestyle: LineStyleType) -> None:
    estimate, low, high = values
    y, has_interval = np.arange(len(estimate)), np.isfinite(low)
    ax.barh(
        y[has_interval],
        (high - low)[has_interval],
        0.9,
        low[has_interval],
        color=style.INK,
        alpha=0.12,
        linewidth=0,
    )
    ax.vlines(estimate, y - 0.45, y + 0.45, style.INK, linestyle=linestyle, linewidth=1.0, zorder=2.5)


def _draw_background(ax: Axes, rows: Sequence[Row], guides: Sequence[float]) -> None:
    start = 0
    for index, (_, members) in enumerate(groupby(rows, lambda row: row.group)):
        stop = start + len(list(members))
        if index % 2 == 0:
            ax.axhspan(start - 0.5, stop - 0.5, color=style.SHADE, linewidth=0, zorder=0)
        start = stop
    ax.hlines(np.arange(len(rows)) + 0.5, *ax.get_xlim(), "white", linewidth=0.8, zorder=0.2)
    for guide in guides:
        ax.axvline(guide, color=style.RULE, linewidth=0.6, zorder=0.5)


def _label_rows(ax: Axes, rows: Sequence[Row]) -> None:
    for y, row in enumerate(rows):
        lines = [(row.title, style.INK, "bottom"), (row.subtitle, style.MUTED, "top")]
        for text, color, anchor in lines if row.subtitle else [(row.title, style.INK, "center")]:
            ax.annotate(
                style.wrap_text(text, LABEL_INCHES + 0.1, lines=1),
                (0, y),
                (-4, -0.5 if anchor == "top" else 0),
                ax.get_yaxis_transform(),
                "offset points",
                color=color,
                ha="right",
                va=anchor,
            )
