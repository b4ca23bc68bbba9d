"""The figure `expansion/real`: the heads on the activity and air quality tasks."""

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.studies.expansion.figures.panels import draw_stage


def draw_real_stage(page: Page, table: xr.Dataset) -> None:
    draw_stage(page, table)
    page.add_note(
        "Data: Shinmoto Torres, Visvanathan and Ranasinghe 2016 (UCI 427); Chen 2017 (UCI 501). CC BY 4.0."
    )
