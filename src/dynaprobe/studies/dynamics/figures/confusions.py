"""The confusion matrix of each model's law probe."""

import math

import numpy as np
import xarray as xr
from matplotlib.colors import PowerNorm

from dynaprobe.plotting import style
from dynaprobe.plotting.page import Page

MIN_LABELED_FRACTION = 0.02
LABEL_WIDTH_INCHES = 1.9


def draw_confusions(page: Page, table: xr.Dataset) -> None:
    models, codes = table["model"].values, table["law"].values
    columns = 2 if len(models) <= 6 else 3
    rows, panel_inches = math.ceil(len(models) / columns), (style.WIDTH - LABEL_WIDTH_INCHES) / columns
    (subfigure,) = page.add_subfigures(0.6 + rows * (0.5 + max(0.8, 0.14 * len(codes))))
    grid = subfigure.add_gridspec(rows, columns)
    names = [
        f"{style.wrap_text(style.capitalize_first(name), LABEL_WIDTH_INCHES - 0.3, 1)} ({code})"
        for name, code in zip(table["law_name"].values, codes, strict=True)
    ]
    edges, has_cell_labels = np.arange(len(codes) + 1) - 0.5, panel_inches / len(codes) > 0.18
    for index, (model, fractions) in enumerate(zip(models, table["confusion"].values, strict=True)):
        ax = subfigure.add_subplot(grid[divmod(index, columns)])
        # The square root makes rare confusions visible.
        mesh = ax.pcolormesh(edges, edges, 100 * fractions, cmap="Blues", norm=PowerNorm(0.5, 0, 100))
        ax.set_xticks(range(len(codes)), list(codes), rotation=90)
        ax.set_yticks(range(len(codes)), names if index % columns == 0 else [""] * len(codes))
        ax.invert_yaxis()
        ax.set_title(style.wrap_text(model, 0.75 * panel_inches))
        for row, column in np.argwhere((fractions >= MIN_LABELED_FRACTION) & has_cell_labels).tolist():
            fraction = fractions[row, column]
            color = "white" if fraction > 0.4 else style.INK
            ax.text(column, row, f"{100 * fraction:.0f}", color=color, ha="center", va="center_baseline")
    label = "Share of the row's test series that the probe gives the column's law (%)"
    colorbar = subfigure.colorbar(
        mesh, ax=subfigure.axes, location="bottom", aspect=50, pad=0.02, label=label
    )
    colorbar.set_ticks([0, 2, 10, 25, 50, 100])
    if colorbar.solids:
        colorbar.solids.set(rasterized=False, edgecolor="face")
    page.legend.clear()
    page.add_reason_notes(table, "confusion")
