"""Draws any registered figure from its table."""

import os

lazy import xarray as xr
lazy from matplotlib.figure import Figure

from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.studies.registry import STUDIES
lazy from dynaprobe.core.store import open_result
lazy from dynaprobe.plotting.page import Page, render_figure
lazy from dynaprobe.plotting.panels import annotate_changed_settings

FIGURES = {name: spec for study in STUDIES for name, spec in study.figures.items()}


def draw_figure(
    name: str, table: xr.Dataset | str | os.PathLike[str], *outputs: str | os.PathLike[str]
) -> Figure:
    """Draw a figure and return it.

    Args:
        name: A key of `FIGURES`, such as "figure6".
        table: The figure's table, or the path of its netCDF file.
        *outputs: Paths to save the figure to. Each suffix selects the file format.
    """
    if name not in FIGURES:
        raise build_unknown_name_error("figure", name, FIGURES)
    if isinstance(table, str | os.PathLike):
        with open_result(table) as file:
            table = file.load()

    def draw_page(page: Page, table: xr.Dataset) -> None:
        FIGURES[name].load_drawer()(page, table)
        if "changed_settings" in table.coords:
            annotate_changed_settings(page, table)

    try:
        return render_figure(draw_page, table, outputs)
    except KeyError as error:
        raise DynaprobeError(
            f"This is not the table of {name}: {str(error.args[0]).partition('. ')[0]}. Pass results/{name}.nc."
        ) from error
