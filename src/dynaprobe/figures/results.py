"""Draws a result of the Python API, which its attribute `kind` identifies."""

import os
from typing import Protocol

import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.plotting.backtest import draw_backtest
from dynaprobe.plotting.page import render_figure
from dynaprobe.studies.registry import STUDIES

# The backtest is an analysis that belongs to no study.
RESULT_DRAWERS = {"backtest": lambda: draw_backtest} | {
    kind: load_drawer for study in STUDIES for kind, load_drawer in study.result_drawers.items()
}


class ScoredObject(Protocol):
    """A fitted object with its test results, such as a probe."""

    @property
    def scores(self) -> xr.Dataset: ...


class Comparison(Protocol):
    """The result of `compare_readouts`."""

    @property
    def results(self) -> xr.Dataset: ...


def plot_result(
    result: xr.Dataset | pd.DataFrame | ScoredObject | Comparison,
    *outputs: str | os.PathLike[str],
) -> Figure:
    """Draw a result of the Python API, and return the matplotlib figure.

    Args:
        result: The return value of an analysis, a probe or an autoencoder.
        *outputs: Paths to save the figure to, each with the suffix .png or .pdf.
    """
    dataset = _read_dataset(result)
    if (kind := dataset.attrs.get("kind")) not in RESULT_DRAWERS:
        raise DynaprobeError(
            f"plot_result cannot draw this {type(result).__name__}. Pass the unchanged result of an analysis, whose "
            f"attribute `kind` is one of {', '.join(sorted(RESULT_DRAWERS))}. For a table of the workflow, use "
            "dynaprobe.figures.draw_figure."
        )
    try:
        return render_figure(RESULT_DRAWERS[kind](), dataset, outputs)
    except KeyError as error:
        raise DynaprobeError(
            f"This {kind} result is incomplete: {str(error.args[0]).partition('. ')[0]}. Keep all its variables, and "
            "select with a list, such as .isel(parameter=[0]), so that it keeps its dimensions."
        ) from error


def _read_dataset(result: object) -> xr.Dataset:
    """Return the dataset that `result` is or holds, or an empty one."""
    if isinstance(result, pd.DataFrame) and "kind" in result.attrs:
        columns = {name: ("row", column.to_numpy()) for name, column in result.items()}
        return xr.Dataset(columns, {"row": result.index.to_numpy()}, result.attrs)
    candidates = (result, getattr(result, "scores", None), getattr(result, "results", None))
    return next((candidate for candidate in candidates if isinstance(candidate, xr.Dataset)), xr.Dataset())
