"""The change of state that a parameter induces, against the change that the response requires."""

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import INTERVAL_NOTE
from dynaprobe.plotting.rows import Mark, Panel, draw_parameter_rows


def draw_induced(page: Page, table: xr.Dataset) -> None:
    gains = [Mark("induced_gain", "Induced change"), Mark("local_gain", "Required change", "ring")]
    page.add_note(
        f"{INTERVAL_NOTE} The required change is the local direction, at the deployed edit's layer."
    )
    draw_parameter_rows(
        page,
        table,
        Panel("Alignment", "Cosine of induced with required", [Mark("cosine")], (0,)),
        Panel("Size", "Norm of induced over required", [Mark("norm_ratio")], (1,), log=True),
        Panel("Visibility", "Share in the Jacobian's row space", [Mark("row_space_share")]),
        Panel("Effect", "Pooled gain", gains),
    )
