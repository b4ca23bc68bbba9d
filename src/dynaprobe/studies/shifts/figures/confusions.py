"""The figure `shifts/confusions`: each method's confusion matrix, with fixed and with random ϕ."""

import xarray as xr

from dynaprobe.plotting import style
from dynaprobe.plotting.curves import compute_grid_shape, set_heading, set_subtitle
from dynaprobe.plotting.page import Page
from dynaprobe.studies.shifts.figures.panels import add_exclusion_notes, draw_number_table

# Confusions are shown at the strength nearest to this, where the methods differ most.
CONFUSION_STRENGTH = 0.35


def draw_confusions(page: Page, table: xr.Dataset) -> None:
    page.set_styles({})
    add_exclusion_notes(page, table)
    matrices = {}
    for label, fractions in (("ϕ = 0.6", table["confusion"]), ("random ϕ", table["random_phi_confusion"])):
        nearest = fractions.sel({fractions.dims[1]: CONFUSION_STRENGTH}, method="nearest")
        matrices[f"{label}\ns = {nearest[fractions.dims[1]].item():g}"] = nearest.values
    methods, classes = table["method"].values, list(table["actual"].values)
    rows, columns = compute_grid_shape(len(methods))
    (subfigure,) = page.add_subfigures(0.3 + 1.6 * rows)
    set_heading(subfigure, "Percentage of each row's test windows that the probe assigns to each column")
    cells = subfigure.add_gridspec(2 * rows, columns)
    for index, method in enumerate(methods):
        row, column = divmod(index, columns)
        for offset, (label, by_method) in enumerate(matrices.items()):
            ax, values = subfigure.add_subplot(cells[2 * row + offset, column]), by_method[index]
            texts = [[f"{100 * fraction:.0f}" for fraction in line] for line in values]
            draw_number_table(
                ax, values, texts, classes * (column == 0), [name[:3] for name in classes] * offset
            )
            ax.set_ylabel(label * (column == 0))
            set_subtitle(ax, "" if offset else method, (style.WIDTH - 0.9) / columns)
    page.add_note("s is the strength of the shift. The columns are in the order of the rows.")
