"""The figures of `measure_accessibility`, `measure_response` and `measure_geometry`."""

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import RESPONSE_PANEL, STATE_MATCHED_NOTE, STATE_MATCHED_PANEL
from dynaprobe.plotting.results import draw_result_rows
from dynaprobe.plotting.rows import Mark, Panel
from dynaprobe.plotting.scales import UNBOUNDED
from dynaprobe.plotting.style import capitalize_first

GAIN_LABEL = "Pooled gain\n(1 = the true change)"


def list_parameter_labels(result: xr.Dataset) -> list[str]:
    """Return the row label of each parameter."""
    return [capitalize_first(name) for name in result["parameter_name"].values]


def draw_accessibility(page: Page, result: xr.Dataset) -> None:
    panels = [Panel("Probe", "Test correlation", [Mark("probe_r", marker="bar")])]
    if result["accessibility"].notnull().any():
        marks = [
            Mark("accessibility", "Model", "bar"),
            Mark("accessibility_shuffled", "Shuffled labels", "cross", True),
        ]
        panels.insert(0, Panel("Accessibility", "Accessibility\n(1 = the ideal observer's)", marks))
    draw_result_rows(page, result, list_parameter_labels(result), *panels)


def draw_response(page: Page, result: xr.Dataset) -> None:
    panels = [
        Panel("Shape", GAIN_LABEL, [Mark("gain", marker="bar")]),
        Panel("Shape and level", "Uncentered gain", [Mark("raw_gain", marker="bar")]),
    ]
    if "state_matched_response" in result and result["state_matched_response"].count():
        page.add_note(STATE_MATCHED_NOTE)
        panels.insert(0, STATE_MATCHED_PANEL)
    if "response" in result:
        page.add_note("The gains are those of the middle step size.")
        result, panels = result.sel(step="middle"), [RESPONSE_PANEL, *panels]
    draw_result_rows(page, result, list_parameter_labels(result), *panels)


def draw_geometry(page: Page, result: xr.Dataset) -> None:
    panels = [
        Panel("Recovery by an edit", GAIN_LABEL, [Mark("gain", marker="bar")]),
        Panel("Error", "Relative error\n(1 = no edit)", [Mark("error", marker="bar")]),
    ]
    _draw_by_parameter(page, result, "kind", panels)


def draw_geometry_profile(page: Page, result: xr.Dataset) -> None:
    panels = [
        Panel("Local direction", GAIN_LABEL, [Mark("local_gain", marker="bar")]),
        Panel("Required rank", "k90", [Mark("k90")], (1,), UNBOUNDED, log=True),
    ]
    page.add_note("k90 is the smallest rank that keeps 90% of the local gain.")
    if result["k90_is_lower_bound"].any():
        page.add_note(
            "Where no tested rank keeps 90%, k90 is a lower bound; see the variable k90_is_lower_bound."
        )
    _draw_by_parameter(page, result, "layer", panels)


def _draw_by_parameter(page: Page, result: xr.Dataset, dim: str, panels: list[Panel]) -> None:
    """Draw one row per parameter and entry of `dim`."""
    names = tuple(mark.variable for panel in panels for mark in panel.marks)
    for name in names:
        page.add_reason_notes(result, name)
    selected = [
        name
        for name, values in result.items()
        if set(values.dims) == {"parameter", dim} and values.dtype.kind == "f"
    ]
    table = result[selected].stack(row=("parameter", dim))
    labels = [f"{code}: {entry.replace('_', ' ')}" for code, entry in table["row"].values]
    draw_result_rows(page, table, labels, *panels)
