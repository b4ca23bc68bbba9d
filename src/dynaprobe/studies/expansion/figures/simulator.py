"""The figure `expansion/simulator`: the heads on action ranking and latency prediction, with action overlap."""

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.studies.expansion.figures.panels import draw_stage


def draw_simulator_stage(page: Page, table: xr.Dataset) -> None:
    draw_stage(page, table)
    first = table.isel(task=0)
    overlaps = zip(first["environment"].values, first["action_overlap"].values, strict=True)
    page.add_note(
        f"Action overlap, the {first['action_overlap'].attrs['long_name']}: "
        f"{', '.join(f'{name} {overlap:.2f}' for name, overlap in overlaps)}. "
        f"No action has a probability under {first['least_propensity'].min():.2f}."
    )
