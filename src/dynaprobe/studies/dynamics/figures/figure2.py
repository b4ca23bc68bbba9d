"""Accessibility of the single-parameter laws' parameters, with controls and layer profiles."""

import numpy as np
import xarray as xr

from dynaprobe.plotting import curves
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import (
    INTERVAL_NOTE,
    add_unnormalized_mark,
    build_probe_panel,
    build_training_effect_panel,
)
from dynaprobe.plotting.rows import Mark, Panel, build_parameter_rows, compute_rows_height, draw_rows

VARIANCE_RATIO_PANEL = Panel(
    "Effect of training",
    "Unexplained variance,\nrandom over pretrained",
    [Mark("unexplained_variance_ratio")],
    guides=(1,),
    log=True,
)


def draw_figure2(page: Page, table: xr.Dataset) -> None:
    laws = table["parameter_law"].values
    is_single_parameter = np.array([np.sum(laws == law) == 1 for law in laws])
    table = table.isel(parameter=is_single_parameter) if is_single_parameter.any() else table
    parameter_count = table.sizes["parameter"]
    top, bottom = page.add_subfigures(
        compute_rows_height(parameter_count, table, max_height=4.5),
        curves.compute_grid_height(parameter_count, row_inches=1.0),
    )
    label = "Accessibility (1 = ideal observer)"
    panels = [
        build_probe_panel("Linear probes of the parameters", label, "accessibility", 2),
        VARIANCE_RATIO_PANEL
        if "unexplained_variance_ratio" in table
        else build_training_effect_panel("accessibility"),
    ]
    page.add_note(INTERVAL_NOTE)
    table, panels[0] = add_unnormalized_mark(page, table, panels[0], "probe_r", "the test correlation")
    draw_rows(page, top, table, build_parameter_rows(table), panels)

    titles = curves.format_parameter_titles(table)
    axes = curves.add_panel_grid(
        bottom, titles, page.add_panel_letter("By layer"), curves.DEPTH_LABEL, "Accessibility"
    )
    curves.set_depth_scale(axes)
    curves.set_y_scale(axes, table, "accessibility_profile", guides=(1,))
    for index, ax in enumerate(axes):
        curves.draw_curves(page, ax, table.isel(parameter=index), "depth", "accessibility_profile")
