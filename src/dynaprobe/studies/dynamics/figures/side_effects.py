"""The side effects of the deployed edit on the forecast and the hidden state."""

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import INTERVAL_NOTE
from dynaprobe.plotting.rows import Mark, Panel, draw_parameter_rows
from dynaprobe.plotting.scales import UNBOUNDED
from dynaprobe.stats.intervals import INTERVAL_SUFFIXES


def draw_side_effects(page: Page, table: xr.Dataset) -> None:
    is_other_parameter = table["along"] != table["parameter"]
    largest = (
        abs(table["cross_gain"]).where(is_other_parameter).fillna(-1).argmax("along").reset_coords(drop=True)
    )
    extended_table = table.assign(
        {
            f"largest{suffix}": table[f"cross_gain{suffix}"].where(is_other_parameter).isel(along=largest)
            for suffix in INTERVAL_SUFFIXES
        }
    )
    page.add_note(
        f"{INTERVAL_NOTE} Panel d is for laws with several parameters. Where their "
        "reference responses are correlated, a perfect edit has crosstalk too."
    )
    draw_parameter_rows(
        page,
        extended_table,
        Panel("Level", "Gain of the horizon's mean", [Mark("level_gain")]),
        Panel("Orthogonal", "Orthogonal error", [Mark("orthogonal_error")], (0,)),
        Panel("Size", "Norm of the edit over the state's", [Mark("edit_size")], (), log=True),
        Panel("Crosstalk", "Largest gain along another parameter", [Mark("largest")], (0,), UNBOUNDED),
    )
