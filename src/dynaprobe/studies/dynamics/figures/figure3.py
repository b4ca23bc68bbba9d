"""Response against accessibility, and every response in ordinary and in state-matched pairs."""

import math
from itertools import batched

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from dynaprobe.core.arrays import Array
from dynaprobe.plotting import curves, matrices, style
from dynaprobe.plotting.labels import label_points
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import STATE_MATCHED_NOTE, STATE_ONLY_LABEL, format_model_labels
from dynaprobe.plotting.rows import drop_undefined_parameters
from dynaprobe.plotting.scales import compute_axis_limits, stack_interval
from dynaprobe.studies.dynamics.findings import select_used_response

MAX_SCATTER_COLUMNS, SCATTER_ROW_INCHES = 4, 1.4
# The accessibility axis is linear within this distance from 1, and logarithmic in the distance beyond it.
LINEAR_WIDTH = 0.002
ACCESSIBILITY_TICKS = (0, 0.9, 0.99, 1)
RESPONSE_BOUNDS = (-0.7, 1.7)
CODES_PER_NOTE = 9
# By flag: its legend label, its marker, and its vertical offset within a cell.
FLAG_MARKS = {
    "below": ("Clearly below the state-only baseline", "v", 0.2),
    "worse": ("Clearly worse than no response", "x", -0.2),
}
FLAG_PROPERTIES: style.LineProperties = {"color": style.INK, "linestyle": "", "markersize": 2.4, "mew": 0.6}


def draw_figure3(page: Page, table: xr.Dataset) -> None:
    has_state_matched = "state_matched_response" in table and bool(table["state_matched_response"].count())
    page.add_note(
        "The ideal observer scores 1 in accessibility and response. "
        + f"{STATE_MATCHED_NOTE} Panel a shows that response where it is defined, " * has_state_matched
        + f"{'with' if has_state_matched else 'Panel a shows'} 95% bootstrap intervals."
    )
    table = table.assign(select_used_response(table))
    table = drop_undefined_parameters(page, table, "used_response")
    page.add_reason_notes(table, "accessibility")
    page.add_reason_notes(table, "response", "Normalized response")
    probed = table.isel(model=table["accessibility"].notnull().any("parameter").values)
    scatter_rows = math.ceil(max(probed.sizes["model"], 1) / MAX_SCATTER_COLUMNS)
    row_counts = [table.sizes["model"] + is_first for is_first in (1, 0, 0)[: 2 + has_state_matched]]
    heights = [matrices.compute_matrix_height(count, table.sizes["parameter"]) for count in row_counts]
    top, bottom = page.add_subfigures(0.4 + SCATTER_ROW_INCHES * scatter_rows, sum(heights))
    _draw_scatter_grid(page, top, probed, scatter_rows)
    _draw_matrices(page, list(bottom.subplots(len(row_counts), height_ratios=row_counts)), table)
    names = zip(table["parameter"].values, table["parameter_name"].values, strict=True)
    for batch in batched(names, CODES_PER_NOTE, strict=False):
        page.add_note(", ".join(f"{code}\N{NO-BREAK SPACE}{name}" for code, name in batch) + ".")


def _to_axis_position(accessibility: Array) -> Array:
    return np.arcsinh((accessibility - 1) / LINEAR_WIDTH)


def _draw_scatter_grid(page: Page, subfigure: SubFigure, table: xr.Dataset, row_count: int) -> None:
    curves.set_heading(subfigure, page.add_panel_letter("Response against accessibility"))
    subfigure.supxlabel("Accessibility (the scale is logarithmic in its distance from 1)")
    subfigure.supylabel("Response")
    column_count = math.ceil(max(table.sizes["model"], 1) / row_count)
    cells = subfigure.add_gridspec(row_count, column_count)
    x, y = _to_axis_position(table["accessibility"].values), stack_interval(table, "used_response")
    ticks = _to_axis_position(np.array(ACCESSIBILITY_TICKS))
    left, right = compute_axis_limits([x], ticks[1:].tolist(), (ticks[0], 2.0))
    panel_size = ((style.WIDTH - 0.7) / column_count - 0.12, SCATTER_ROW_INCHES - 0.35)
    for index, (model, label) in enumerate(
        zip(table["model"].values, format_model_labels(table), strict=True)
    ):
        ax = subfigure.add_subplot(cells[divmod(index, column_count)])
        curves.set_subtitle(ax, label, panel_size[0])
        curves.set_y_scale([ax], table, "used_response", guides=(0, 1), bounds=RESPONSE_BOUNDS)
        ax.set_xticks(ticks, [f"{tick:g}" for tick in ACCESSIBILITY_TICKS])
        ax.set_xlim(left - 0.3, right + 0.5)
        ax.tick_params(labelleft=index % column_count == 0)
        model_style = page.styles[model]
        ax.vlines(x[index], y[1, index], y[2, index], model_style.color, linewidth=0.5, alpha=0.7)
        responses = y[0, index].clip(*RESPONSE_BOUNDS)
        is_clipped = responses != y[0, index]
        for hollow in (False, True):
            marker = model_style.get_marker_properties(hollow=hollow)
            marker["markersize"] *= 0.75
            ax.plot(x[index][is_clipped == hollow], responses[is_clipped == hollow], linestyle="", **marker)
        label_points(ax, x[index], responses, table["parameter"].values.tolist(), panel_size)
        if np.isfinite(responses[is_clipped]).any():
            page.add_note("A hollow point in a is off the scale, and is drawn at its edge.")
    # Every panel and row names its model.
    page.legend.clear()


def _draw_matrices(page: Page, axes: list[Axes], table: xr.Dataset) -> None:
    models, codes = format_model_labels(table), table["parameter"].values.tolist()
    responses = np.vstack([table["response"], table["state_only"]])
    axes[0].set_title(page.add_panel_letter("Normalized response"))
    matrices.draw_matrix(axes[0], responses, responses, [*models, STATE_ONLY_LABEL], codes)
    axes[0].axhline(len(models) - 0.5, color=style.MUTED, linewidth=0.6)
    _mark_cells(axes[0], table["response_above_state_only_high"] < 0, "below")
    _mark_cells(axes[0], table["response_error_low"] > 1, "worse")
    if len(axes) > 2:
        state_matched = table["state_matched_response"].values
        axes[1].set_title(page.add_panel_letter("State-matched response"))
        matrices.draw_matrix(axes[1], state_matched, state_matched, models, codes)
        _mark_cells(axes[1], table["state_matched_error_low"] > 1, "worse")
        page.add_reason_notes(table, "state_matched_response", "State-matched response")
    errors = table["mase"].values
    axes[-1].set_title(page.add_panel_letter("Forecast error (MASE, lower is better)"))
    matrices.draw_matrix(axes[-1], errors, -np.log10(errors.clip(0.1)), models, codes)
    page.legend += [(label, FLAG_PROPERTIES | {"marker": marker}) for label, marker, _ in FLAG_MARKS.values()]


def _mark_cells(ax: Axes, mask: xr.DataArray, flag: str) -> None:
    _, marker, offset = FLAG_MARKS[flag]
    rows, columns = np.nonzero(mask.values)
    ax.plot(columns + 0.42, rows + offset, marker=marker, **FLAG_PROPERTIES)
