"""The figure `shifts/real`: macro-F1 by strength and detection limits, for shifts injected into real series."""

import numpy as np
import xarray as xr

from dynaprobe.plotting import style
from dynaprobe.plotting.curves import set_heading, set_subtitle
from dynaprobe.plotting.page import Page
from dynaprobe.studies.shifts.figures import panels
from dynaprobe.studies.shifts.figures.overview import CURVES

PLOTTED_SCORES = ("macro_f1", "macro_f1_nonlinear", "macro_f1_extended")


def draw_real_shifts(page: Page, table: xr.Dataset) -> None:
    panels.register_method_styles(page, table)
    page.add_note("Bands are 95% block-bootstrap intervals. The gray line between 0 and 1 is chance.")
    datasets = table["dataset"].values
    rows = page.add_subfigures(*[1.9, 0.45 + panels.ROW_INCHES * table.sizes["method"]] * len(datasets))
    for dataset, curves, limits in zip(datasets, rows[::2], rows[1::2], strict=True):
        subset = table.sel(dataset=dataset)
        counts = f"{subset['test_windows'].item():,} test windows per class, in {subset['test_blocks'].item():,} blocks"
        set_heading(curves, page.add_panel_letter(f"{style.wrap_text(dataset, 2.5, lines=1)}: {counts}"))
        for ax, name in zip(curves.subplots(1, len(PLOTTED_SCORES)), PLOTTED_SCORES, strict=True):
            title, classes = CURVES[name]
            panels.draw_strength_curves(
                page, ax, subset, name, np.sort(table["strength"].values), 1 / classes
            )
            set_subtitle(ax, title)
        curves.supxlabel(panels.STRENGTH_LABEL)
        curves.supylabel("Macro-F1")
        panels.draw_limits_table(page, ax := limits.subplots(), subset)
        set_subtitle(ax, panels.LIMITS_TITLE, 5)
    page.add_reason_notes(table, "macro_f1")
