"""The figure of `measure_injection`."""

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.plotting.results import draw_result_rows
from dynaprobe.plotting.rows import Mark, Panel

PANEL_TEXTS = {
    "probe_r": ("Probe", "Test correlation"),
    "raw_gain": ("Uncentered gain", "Fraction of the component that the forecast follows"),
    "gain": ("Centered gain", "The same for its shape within the horizon"),
}


def draw_injection_result(page: Page, result: xr.Dataset) -> None:
    for name, (title, _) in PANEL_TEXTS.items():
        page.add_reason_notes(result, name, title)
    dims = ("component", "strength")
    scores = [name for name, values in result.items() if values.dims == dims and values.dtype.kind == "f"]
    table = result[scores].stack(row=dims)
    labels = [
        f"{component.capitalize()}, strength {strength:g}" for component, strength in table["row"].values
    ]
    panels = [Panel(title, label, [Mark(name, marker="bar")]) for name, (title, label) in PANEL_TEXTS.items()]
    draw_result_rows(page, table, labels, *panels)
