"""The figures `shifts/lengths` and `shifts/random_weights`: macro-F1 by method, with one panel per strength."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.plotting import style
from dynaprobe.plotting.intervals import compute_dodged_positions, draw_intervals
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.scales import stack_interval
from dynaprobe.studies.shifts.experiments import BASELINES
from dynaprobe.studies.shifts.figures.panels import add_exclusion_notes

CHANCE_SCORE, MAX_PANEL_COLUMNS = 0.25, 4


def draw_length_sweep(page: Page, table: xr.Dataset) -> None:
    methods = table["length_method"].values.tolist()
    intervals = {
        f"{length} steps": stack_interval(table.sel(length=length), "length_macro_f1")
        for length in table["length"].values
    }
    _draw_score_rows(page, intervals, methods, table["length_strength"].values, "Macro-F1")
    for method, reasons in zip(methods, table["length_macro_f1_reason"].values, strict=True):
        if reason := max(reasons):
            page.add_note(f"{method} is left out at some lengths: {reason}.")


def draw_random_weights(page: Page, table: xr.Dataset) -> None:
    models = table.drop_sel(method=list(BASELINES)) if table.sizes["method"] > len(BASELINES) else table
    intervals = {
        "With random weights": stack_interval(models, "macro_f1_random"),
        "With trained weights": stack_interval(models, "macro_f1_trained"),
    }
    label = f"Macro-F1 at {table.attrs['window_length']} steps"
    _draw_score_rows(
        page, intervals, models["method"].values.tolist(), table["length_strength"].values, label
    )
    add_exclusion_notes(page, table)


def _draw_score_rows(
    page: Page, intervals: Mapping[str, Array], methods: Sequence[str], strengths: Array, label: str
) -> None:
    """Draw one marker per item of `intervals`, whose values have shape (3, method, strength)."""
    column_count = min(len(strengths), MAX_PANEL_COLUMNS)
    row_count = -(-len(strengths) // column_count)
    (subfigure,) = page.add_subfigures(row_count * (0.7 + (0.12 + 0.04 * len(intervals)) * len(methods)))
    page.set_styles(
        {name: style.SeriesStyle(style.COLORS[i], style.MARKERS[i]) for i, name in enumerate(intervals)}
    )
    for index, strength in enumerate(strengths):
        ax = subfigure.add_subplot(row_count, column_count, index + 1)
        for series_index, (name, interval) in enumerate(intervals.items()):
            y = compute_dodged_positions(len(methods), series_index, len(intervals), 0.7 / len(intervals))
            draw_intervals(
                ax, y, interval[..., index], page.styles[name].get_marker_properties(), line_width=0.7
            )
        for row in range(0, len(methods), 2):
            ax.axhspan(row - 0.5, row + 0.5, color=style.SHADE, linewidth=0, zorder=0)
        ax.axvline(CHANCE_SCORE, color=style.MUTED, linewidth=0.6, zorder=0.5)
        ax.set(xlim=(0, 1.02), ylim=(len(methods) - 0.5, -0.5), xlabel=label)
        ax.set_yticks(np.arange(len(methods)), [style.wrap_text(method, 1.5, lines=1) for method in methods])
        ax.tick_params(axis="y", length=0, labelleft=index % column_count == 0)
        ax.set_title(page.add_panel_letter(f"Strength {strength:g}"))
    page.add_note("Horizontal lines are 95% bootstrap intervals. The vertical line is chance.")
