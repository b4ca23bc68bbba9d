"""The normalized response at each step size, and the uncentered gains."""

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import INTERVAL_NOTE
from dynaprobe.plotting.rows import Mark, Panel, draw_parameter_rows
from dynaprobe.stats.intervals import INTERVAL_SUFFIXES


def draw_steps(page: Page, table: xr.Dataset) -> None:
    steps, step_table = table["step"].values, table.isel(step=table.sizes["step"] // 2)
    for step in steps:
        for suffix in (*INTERVAL_SUFFIXES, "_reason"):
            step_table[step + suffix] = table[f"response_by_step{suffix}"].sel(step=step, drop=True)
    uncentered_marks = [Mark("raw_gain", "Raw gain"), Mark("level_gain", "Level gain", "ring")]
    page.add_note(INTERVAL_NOTE)
    draw_parameter_rows(
        page,
        step_table,
        *(
            Panel(f"{step.capitalize()} step", "Normalized response", [Mark(step, marker="bar")])
            for step in steps
        ),
        Panel("Uncentered", f"Pooled gain at the {step_table['step'].item()} step", uncentered_marks),
    )
