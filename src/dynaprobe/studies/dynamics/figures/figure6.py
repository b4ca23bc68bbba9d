"""Accessibility, response and deployed gain of the joint laws' parameters, side by side."""

from dataclasses import replace

import xarray as xr
from matplotlib.axes import Axes

from dynaprobe.plotting import style
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import (
    DEPLOYED_PANEL,
    INTERVAL_NOTE,
    RAW_FEATURES_LABEL,
    RAW_FEATURES_LINE,
    RESPONSE_PANEL,
    STATE_MATCHED_NOTE,
    STATE_MATCHED_PANEL,
    add_unnormalized_mark,
)
from dynaprobe.plotting.rows import Mark, Panel, build_parameter_rows, compute_rows_height, draw_rows

ACCESSIBILITY_PANEL = Panel(
    "Probe",
    "Accessibility\n(1 = ideal observer)",
    [
        Mark("accessibility", marker="bar"),
        Mark("accessibility_raw", RAW_FEATURES_LABEL, "rule", linestyle=RAW_FEATURES_LINE),
    ],
)


def draw_figure6(page: Page, table: xr.Dataset) -> None:
    page.add_note(
        f"{INTERVAL_NOTE} The ideal observer (the conditional reference) knows everything but the parameter and the "
        "noise. The state-only baseline continues from the series' last state and ignores the parameter."
    )
    panels = [
        ACCESSIBILITY_PANEL,
        RESPONSE_PANEL,
        replace(DEPLOYED_PANEL, title="Edit", width=1.2, bounds=(-0.3, 1.5)),
    ]
    table, panels[0] = add_unnormalized_mark(page, table, panels[0], "probe_r", "the test correlation")
    table, panels[1] = add_unnormalized_mark(page, table, panels[1], "matched_gain", "the pooled gain")
    if "state_matched_response" in table and table["state_matched_response"].count():
        panels.insert(2, STATE_MATCHED_PANEL)
        page.add_note(STATE_MATCHED_NOTE)
    # The law labels need the row height of at least two models.
    line = 0.34 / min(table.sizes["model"], 2)
    (subfigure,) = page.add_subfigures(
        compute_rows_height(table.sizes["parameter"], table, max_height=4.2, line=line)
    )
    rows = build_parameter_rows(table)
    axes = draw_rows(page, subfigure, table, [row._replace(subtitle="") for row in rows], panels)
    _label_laws(axes[0], [row.subtitle for row in rows])


def _label_laws(ax: Axes, laws: list[str]) -> None:
    """Write each law's name once, rotated, to the left of its parameters' labels."""
    max_label_width = max(text.get_window_extent().width for text in ax.texts) * 72 / ax.figure.dpi
    for law in dict.fromkeys(laws):
        center_row = laws.index(law) + (laws.count(law) - 1) / 2
        ax.annotate(
            style.wrap_text(style.capitalize_first(law), 0.33 * laws.count(law), lines=3),
            (0, center_row),
            (-max_label_width - 18, 0),
            ax.get_yaxis_transform(),
            "offset points",
            color=style.MUTED,
            weight="bold",
            rotation=90,
            ha="center",
            va="center",
        )
