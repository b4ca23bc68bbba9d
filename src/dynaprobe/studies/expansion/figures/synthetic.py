"""The figure `expansion/synthetic`: the heads when a shortcut is aligned, removed or reversed."""

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.studies.expansion.figures.panels import draw_stage


def draw_synthetic_stage(page: Page, table: xr.Dataset) -> None:
    draw_stage(page, table)
    min_score = table["mechanism_score"].min()
    page.add_note(
        f"A head on the true mechanism alone scores {min_score:.2f} in its worst environment; chance is 0.33."
    )
