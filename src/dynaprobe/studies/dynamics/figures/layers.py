"""Probe scores at every layer, with trained and with random weights."""

import xarray as xr

from dynaprobe.plotting import curves, style
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import RAW_FEATURES_LABEL, RAW_FEATURES_LINE


def draw_layers(page: Page, table: xr.Dataset) -> None:
    titles = [*curves.format_parameter_titles(table), "Which law (mean decodability)"]
    (subfigure,) = page.add_subfigures(curves.compute_grid_height(len(titles)))
    axes = curves.add_panel_grid(
        subfigure, titles, "Probes by layer", curves.DEPTH_LABEL, "Accessibility, or decodability"
    )
    panels = [(table.isel(parameter=index), "accessibility") for index in range(len(titles) - 1)]
    profiles = ["decodability_profile", "decodability_profile_random"]
    panels.append((table[profiles].mean("law").assign(depth=table["depth"]), "decodability"))
    raw_line: style.LineProperties = {"color": style.INK, "linewidth": 0.8, "linestyle": RAW_FEATURES_LINE}
    for ax, (panel_table, score) in zip(axes, panels, strict=True):
        names = f"{score}_profile", f"{score}_profile_random"
        curves.draw_curves(page, ax, panel_table, "depth", names[0])
        curves.draw_curves(page, ax, panel_table, "depth", names[1], control=True)
        if "accessibility_raw" in panel_table:
            ax.plot([0, 1], [panel_table["accessibility_raw"].item()] * 2, **raw_line)
        curves.set_y_scale(
            [ax],
            panel_table,
            *(name for name in (*names, "accessibility_raw") if name in panel_table),
            guides=(1,),
        )
        ax.tick_params(labelleft=True)
        page.add_reason_notes(table, names[0])
    curves.set_depth_scale(axes)
    page.legend += [("Random weights", curves.CONTROL_LEGEND_LINE), (RAW_FEATURES_LABEL, raw_line)]
    page.add_note("Each panel has its own vertical scale.")
