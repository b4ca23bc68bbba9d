"""The deployed edit against its controls, for every parameter."""

from dataclasses import replace

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import DEPLOYED_PANEL, INTERVAL_NOTE
from dynaprobe.plotting.rows import Mark, Panel, draw_parameter_rows


def draw_figure5(page: Page, table: xr.Dataset) -> None:
    panels = [
        replace(DEPLOYED_PANEL, width=2.2),
        Panel("Vs. fixed", "Deployed minus fixed direction", [Mark("deployed_above_fixed")], (0,)),
        Panel(
            "Vs. output-only",
            "Deployed minus output-only",
            [Mark("deployed_above_output_only")],
            (0,),
            width=1.3,
        ),
        Panel("Net", "Net recovery", [Mark("net_recovery")], width=0.8),
    ]
    page.add_note(
        f"{INTERVAL_NOTE} Gains reward overshooting. Net recovery does not: it is the gain, "
        "or the squared error removed if that is less, as a fraction of the ideal observer's."
    )
    draw_parameter_rows(page, table, *panels)
