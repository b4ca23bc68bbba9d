"""The figure of `compare_readouts`."""

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.studies.expansion.figures.overview import draw_expansion_overview


def draw_readout_comparison(page: Page, result: xr.Dataset) -> None:
    draw_expansion_overview(page, result.expand_dims(task=["your task"]))
