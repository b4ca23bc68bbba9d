"""Time and peak memory by stage and model."""

import xarray as xr

from dynaprobe.plotting import style
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.rows import Mark, Panel, Row, compute_rows_height, draw_rows
from dynaprobe.plotting.scales import UNBOUNDED


def draw_cost(page: Page, table: xr.Dataset) -> None:
    rows = [Row(style.capitalize_first(name), "", name) for name in table["stage_name"].values]
    times = [Mark("seconds", "Elapsed"), Mark("cpu_seconds", "Processor time", "ring")]
    panels = [
        Panel("Time", "Seconds, summed over jobs", times, (), log=True),
        Panel(
            "Memory", "Peak of the largest job (MB)", [Mark("peak_megabytes", marker="bar")], (0,), UNBOUNDED
        ),
    ]
    page.add_note("Pretrained models on the synthetic laws. Each job's time includes starting it.")
    draw_rows(page, page.add_subfigures(compute_rows_height(len(rows), table))[0], table, rows, panels)
