"""Plot elements for a result of the Python API, which holds one model."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes

from dynaprobe.plotting import style
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import INTERVAL_NOTE
from dynaprobe.plotting.rows import Panel, Row, draw_rows

ROW_INCHES = 0.26
MAX_TICK_COUNT = 16


def add_model_dimension(page: Page, result: xr.Dataset, shared: Sequence[str] = ()) -> xr.Dataset:
    """Give each variable that is not in `shared` a first dimension "model", and put the model in the legend."""
    page.set_styles(style.assign_model_styles([result.attrs["model"]]))
    variables = {name: values.variable for name, values in result.items()}
    return result.assign(
        {
            name: variable.set_dims(("model", *variable.dims))
            for name, variable in variables.items()
            if not str(name).startswith(tuple(shared))
        }
    ).assign_coords(model=[result.attrs["model"]])


def draw_result_rows(page: Page, result: xr.Dataset, labels: Sequence[str], *panels: Panel) -> None:
    """Fill `page` with `panels`, whose variables have one dimension, with one row per entry of `labels`."""
    rules = [mark.variable for panel in panels for mark in panel.marks if mark.marker == "rule"]
    table = add_model_dimension(page, result, rules)
    (subfigure,) = page.add_subfigures(1.1 + ROW_INCHES * len(labels))
    page.add_note(INTERVAL_NOTE)
    draw_rows(page, subfigure, table, [Row(label, "", label) for label in labels], panels)


def draw_heat_map(ax: Axes, values: xr.DataArray, label: str, limits: tuple[float, float]) -> None:
    """Draw the matrix `values` with a color bar. Symmetric `limits` give a diverging scale, and NaN is gray."""
    colors = colormaps["RdBu_r" if limits[0] == -limits[1] else "viridis"].with_extremes(bad=style.RULE)
    image = ax.imshow(
        values.values, colors, aspect="auto", interpolation="nearest", vmin=limits[0], vmax=limits[1]
    )
    for axis, dim in zip((ax.yaxis, ax.xaxis), values.dims, strict=True):
        is_named = values[dim].dtype.kind in "OUT"
        indices = np.arange(0, values.sizes[dim], 1 if is_named else -(-values.sizes[dim] // MAX_TICK_COUNT))
        rotation = 90 if is_named and axis is ax.xaxis else 0
        axis.set_ticks(indices, list(map(str, values[dim].values[indices])), rotation=rotation)
    ax.figure.colorbar(image, ax=ax, label=label, pad=0.02)
