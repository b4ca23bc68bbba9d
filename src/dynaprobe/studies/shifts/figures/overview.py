"""The figure `shifts`: the scores and detection limits of each method on simulated windows."""

import numpy as np
import xarray as xr
from matplotlib.figure import SubFigure

from dynaprobe.plotting.curves import set_heading, set_subtitle
from dynaprobe.plotting.page import Page
from dynaprobe.studies.shifts.figures import panels

# The panel title and the class count of each score.
CURVES = {
    "macro_f1": ("Layer chosen on validation", 4),
    "macro_f1_last": ("Last layer", 4),
    "random_phi_macro_f1": ("ϕ drawn per window", 4),
    "macro_f1_nonlinear": ("Nonlinear probe", 4),
    "macro_f1_extended": ("Seven classes", 7),
    "macro_f1_shuffled": ("Shuffled labels", 4),
}
BANDS_NOTE = "Bands are 95% bootstrap intervals. The gray line between 0 and 1 is chance."


def draw_shifts_overview(page: Page, table: xr.Dataset) -> None:
    panels.register_method_styles(page, table)
    examples, curves, limits = page.add_subfigures(1.2, 3.5, 0.5 + panels.ROW_INCHES * table.sizes["method"])
    set_heading(
        examples,
        page.add_panel_letter(f"One window of each class, at strength {table['strength'].max().item():g}"),
    )
    panels.draw_example_windows(examples, table["example"], "{}", sharey=True)
    _draw_score_curves(page, curves, table)
    set_heading(limits, page.add_panel_letter(panels.LIMITS_TITLE))
    panels.draw_limits_table(page, limits.subplots(), table)


def draw_random_phi_scores(page: Page, table: xr.Dataset) -> None:
    panels.register_method_styles(page, table)
    _draw_score_curves(page, page.add_subfigures(3)[0], table)


def _draw_score_curves(page: Page, subfigure: SubFigure, table: xr.Dataset) -> None:
    """Draw a panel for each of CURVES that `table` has."""
    page.add_note(BANDS_NOTE)
    set_heading(subfigure, page.add_panel_letter("How well a probe tells the classes apart"))
    names = [name for name in CURVES if name in table]
    strengths = np.unique(np.concatenate([table[table[name].dims[1]] for name in names]))
    for index, name in enumerate(names):
        ax = subfigure.add_subplot(-(-len(names) // 3), min(len(names), 3), index + 1)
        title, class_count = CURVES[name]
        panels.draw_strength_curves(page, ax, table, name, strengths, 1 / class_count)
        set_subtitle(ax, title)
    subfigure.supxlabel(panels.STRENGTH_LABEL)
    subfigure.supylabel("Macro-F1")
