"""The figure `shifts/persistence`: how the features change as ϕ rises through the unit root."""

import math

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.figure import SubFigure

from dynaprobe.plotting import style
from dynaprobe.plotting.curves import MAX_COLUMNS, draw_curves, set_heading, set_subtitle
from dynaprobe.plotting.page import Page
from dynaprobe.studies.shifts.experiments import BASELINES
from dynaprobe.studies.shifts.figures.panels import (
    ROW_INCHES,
    draw_example_windows,
    draw_number_table,
    register_method_styles,
)

# Five colors are preserved by a PNG palette, and put one color boundary at the unit root.
COLORMAP = colormaps["viridis"].resampled(5)
SCORES = {"persistence_mae": "MAE", "persistence_r": "r", "persistence_r_shuffled": "r, shuffled"}


def draw_persistence_sweep(page: Page, table: xr.Dataset) -> None:
    register_method_styles(page, table)
    rows = math.ceil(len(_list_models(table)) / MAX_COLUMNS)
    subfigures = page.add_subfigures(
        1.15, 0.5 + ROW_INCHES * max(8, table.sizes["method"]), *[0.3 + 1.1 * rows] * bool(rows)
    )
    set_heading(
        subfigures[0], page.add_panel_letter("Persistence: no shift, and ϕ rising through the unit root")
    )
    draw_example_windows(subfigures[0], table["persistence_example"], "ϕ = {:g}")

    curves, ridge = subfigures[1].subplots(1, 2)
    draw_curves(page, curves, table, "phi", "cosine_distance")
    curves.axvline(1, color=style.RULE, linewidth=0.6, zorder=0.5)
    curves.set(xlabel="ϕ", ylabel="Cosine distance")
    set_subtitle(curves, f"Last layer, from its centroid at ϕ = {table['phi'].min().item():g}", 3)
    scores = np.column_stack([table[name] for name in SCORES])
    texts = [[f"{score:z.3f}" for score in line] for line in scores]
    draw_number_table(ridge, scores * np.nan, texts, list(table["method"].values), list(SCORES.values()))
    set_subtitle(ridge, "Ridge probe for ϕ")

    for subfigure in subfigures[2:]:
        _draw_projections(page, subfigure, table.sel({"method": _list_models(table)}))


def _list_models(table: xr.Dataset) -> list[str]:
    return [method for method in table["method"].values if method not in BASELINES]


def _draw_projections(page: Page, subfigure: SubFigure, table: xr.Dataset) -> None:
    set_heading(
        subfigure, page.add_panel_letter("Those windows on the last layer's first two principal axes")
    )
    count = table.sizes["method"]
    cells = subfigure.add_gridspec(math.ceil(count / MAX_COLUMNS), min(max(count, 3), MAX_COLUMNS))
    phis = table["phi"].values.repeat(table.sizes["point"])
    for index, points in enumerate(table["projection"]):
        ax = subfigure.add_subplot(cells[divmod(index, MAX_COLUMNS)], xticks=[], yticks=[])
        x, y = points.values.reshape(-1, 2).T
        dots = ax.scatter(x, y, c=phis, cmap=COLORMAP, s=3, linewidths=0)
        set_subtitle(ax, points["method"].item(), 1.2)
    subfigure.colorbar(dots, ax=subfigure.axes, label="ϕ", pad=0.02, aspect=12)
