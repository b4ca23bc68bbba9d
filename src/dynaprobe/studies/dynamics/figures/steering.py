"""The deployed edit against steering with one direction for all inputs."""

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import INTERVAL_NOTE
from dynaprobe.plotting.rows import Mark, Panel, draw_parameter_rows


def draw_steering(page: Page, table: xr.Dataset) -> None:
    def build_marks(score: str) -> list[Mark]:
        return [Mark(f"deployed_{score}", "Deployed edit"), Mark(f"steering_{score}", "Steering", "ring")]

    page.add_note(f"{INTERVAL_NOTE} Steering adds the median induced change of state to every input.")
    draw_parameter_rows(
        page,
        table,
        Panel("Gain", "Pooled gain (1 = the true change)", build_marks("gain")),
        Panel("Error", "Relative error (1 = no edit)", build_marks("error")),
    )
