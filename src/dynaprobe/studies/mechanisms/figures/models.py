"""Divides a page among the models of a table."""

from collections.abc import Callable

import xarray as xr
from matplotlib.figure import SubFigure

from dynaprobe.plotting.curves import set_heading
from dynaprobe.plotting.page import Page
from dynaprobe.studies.mechanisms.tables import describe_skipped_models, list_results


def add_model_subfigures(
    page: Page, table: xr.Dataset, compute_height: Callable[[xr.Dataset], float]
) -> list[tuple[SubFigure, xr.Dataset]]:
    """Return each model's result, with a titled subfigure of `compute_height(result)` inches."""
    results = list_results(table)
    page.set_styles({})
    for note in describe_skipped_models(table):
        page.add_note(note)
    subfigures = page.add_subfigures(*map(compute_height, results))
    for subfigure, result in zip(subfigures, results, strict=True):
        title = _describe_result(result)
        set_heading(subfigure, page.add_panel_letter(title) if len(results) > 1 else title)
    return list(zip(subfigures, results, strict=True))


def _describe_result(result: xr.Dataset) -> str:
    attributes = result.attrs
    if "pairs" in attributes:
        pairs = f"{attributes['pair_count']} {attributes['pairs']} pairs"
        return f"{attributes['model']}: {attributes['parameter']}, on {pairs}"
    return f"{attributes['model']}: {attributes['site']}" if "site" in attributes else attributes["model"]
