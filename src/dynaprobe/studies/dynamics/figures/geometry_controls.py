"""The deployed gain with random weights, with shuffled references, and of the output-only baseline."""

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import INTERVAL_NOTE
from dynaprobe.plotting.rows import Mark, Panel, draw_parameter_rows


def draw_geometry_controls(page: Page, table: xr.Dataset) -> None:
    controls = {"random": "Random weights", "shuffled": "Shuffled references", "output_only": "Output-only"}
    deployed = Mark("deployed_gain", "Deployed edit", "bar")
    page.add_note(
        f"{INTERVAL_NOTE} Shuffling changes little where all series have similar references, as for a trend."
    )
    draw_parameter_rows(
        page,
        table,
        *(
            Panel(title, "Pooled gain", [deployed, Mark(f"{name}_gain", title, "ring")])
            for name, title in controls.items()
        ),
    )
