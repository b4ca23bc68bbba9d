"""The figure `expansion/shortcuts`: the heads on real data with a synthetic shortcut."""

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.studies.expansion.figures.real import draw_real_stage


def draw_real_shortcuts(page: Page, table: xr.Dataset) -> None:
    page.add_note(
        "The shortcut is an offset and a sinusoid that are added to the signal strength or the dew point."
    )
    draw_real_stage(page, table)
