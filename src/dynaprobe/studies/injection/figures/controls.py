"""The probes of injected components with their three controls, and both gains."""

import xarray as xr

from dynaprobe.plotting import style
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import INTERVAL_NOTE, build_probe_panel
from dynaprobe.plotting.rows import Mark, Panel, Row, compute_rows_height, draw_rows
from dynaprobe.plotting.scales import UNBOUNDED


def draw_injection_controls(page: Page, table: xr.Dataset) -> None:
    page.add_note(INTERVAL_NOTE)
    for score, label in {"probe_r": "Probe", "gain": "Centered gain", "raw_gain": "Uncentered gain"}.items():
        page.add_reason_notes(table, score, label)
    scores = table[[name for name, values in table.items() if values.dtype.kind == "f"]]
    row_table = scores.stack(row=("dataset", "strength"))
    rows = [Row(dataset, f"strength {strength:g}", dataset) for dataset, strength in row_table["row"].values]
    components = table["component"].values
    gains = {"raw_gain": "Uncentered", "gain": "Centered"}
    subfigures = page.add_subfigures(
        *[compute_rows_height(len(rows), table, max_height=3.4)] * len(components)
    )
    for subfigure, component in zip(subfigures, components, strict=True):
        panels = [
            build_probe_panel(
                f"{style.capitalize_first(component)}: probe", "Test correlation", "probe_r", 2.2
            ),
            *(
                Panel(title, "Pooled gain", [Mark(name, marker="bar")], bounds=UNBOUNDED)
                for name, title in gains.items()
                if name in table
            ),
            Panel("Shape", "Centered cosine", [Mark("direction", marker="bar")]),
        ]
        draw_rows(page, subfigure, row_table.sel(component=component), rows, panels)
