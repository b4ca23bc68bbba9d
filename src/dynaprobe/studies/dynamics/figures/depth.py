"""The deployed edit against the output-only baseline, with both fitted at each layer."""

import xarray as xr

from dynaprobe.plotting import curves
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.rows import drop_undefined_parameters

PANEL_TEXTS = {
    "deployed_gain": ("Gain", "Pooled gain"),
    "deployed_above_output_only": ("Difference in gain", "Edit minus baseline"),
    "error_below_output_only": ("Difference in error", "Baseline minus edit"),
}


def draw_depth(page: Page, table: xr.Dataset) -> None:
    page.add_note(
        "The output-only baseline is a ridge regression from the same hidden state to the change of the forecast. "
        "Positive differences favor the edit. In a to c, a curve is the median over parameters, and its band their "
        "interquartile range. In d, bands are 95% bootstrap intervals."
    )
    table = drop_undefined_parameters(page, table, "deployed_gain")
    page.add_reason_notes(table, "deployed_gain")
    top, bottom = page.add_subfigures(1.9, curves.compute_grid_height(table.sizes["parameter"]))
    summary = curves.summarize_over_parameters(table, *PANEL_TEXTS, "output_only_gain")
    axes = top.subplots(1, len(PANEL_TEXTS))
    for ax, (name, (title, label)) in zip(axes, PANEL_TEXTS.items(), strict=True):
        ax.set(xlabel=curves.DEPTH_LABEL, ylabel=label, title=page.add_panel_letter(title))
        curves.set_y_scale([ax], summary, name, guides=(0, 1) if name == "deployed_gain" else (0,))
        curves.draw_curves(page, ax, summary, "depth", name)
    curves.draw_curves(
        page, axes[0], summary[["output_only_gain", "depth"]], "depth", "output_only_gain", control=True
    )

    heading = page.add_panel_letter("Gain by parameter")
    grid = curves.add_panel_grid(
        bottom, curves.format_parameter_titles(table), heading, curves.DEPTH_LABEL, "Pooled gain"
    )
    curves.set_y_scale(grid, table, "deployed_gain", "output_only_gain")
    for index, ax in enumerate(grid):
        curves.draw_curves(page, ax, table.isel(parameter=index), "depth", "deployed_gain")
        curves.draw_curves(page, ax, table.isel(parameter=index), "depth", "output_only_gain", control=True)
    curves.set_depth_scale([*axes, *grid])
    page.legend.append(("Output-only baseline", curves.CONTROL_LEGEND_LINE))
