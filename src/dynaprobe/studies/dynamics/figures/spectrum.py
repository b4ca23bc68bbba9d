"""Accessibility and response against the period of a sinusoid."""

import numpy as np
import xarray as xr
from matplotlib.ticker import LogLocator

from dynaprobe.plotting import curves, style
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import INTERVAL_NOTE, STATE_MATCHED_NOTE, STATE_ONLY_LABEL, STATE_ONLY_LINE
from dynaprobe.plotting.results import add_model_dimension
from dynaprobe.plotting.scales import set_plain_ticks
from dynaprobe.studies.common.layout import NOT_RUN

PANEL_TEXTS = {
    "accessibility": ("Accessibility of a sinusoid's frequency", "Accessibility"),
    "response": ("Response to a change of the frequency", "Normalized response"),
    "state_matched_response": ("Response with the same last state", "State-matched response"),
}
OFFSET_OCTAVES = 0.012
SCORE_BOUNDS = (-3.5, 3.5)
BASELINE_LINE: style.LineProperties = {"color": style.INK, "linestyle": STATE_ONLY_LINE, "linewidth": 1.0}


def draw_spectrum(page: Page, table: xr.Dataset) -> None:
    (subfigure,) = page.add_subfigures(5.2)
    axes = subfigure.subplots(len(PANEL_TEXTS), height_ratios=[0.6, 1, 1.3])
    periods = table["period"].values
    # Each model has a small horizontal offset, so that the intervals do not overlap.
    offsets = (np.arange(table.sizes["model"]) - (table.sizes["model"] - 1) / 2) * OFFSET_OCTAVES
    table = table.assign(x_position=(("model", "period"), 2 ** offsets[:, None] * periods))
    page.add_note(f"{INTERVAL_NOTE} The ideal observer scores 1. {STATE_MATCHED_NOTE}")
    for ax, (name, (title, label)) in zip(axes, PANEL_TEXTS.items(), strict=True):
        ax.set(xscale="log", xlim=(periods.min() / 1.45, periods.max() * 1.45), ylabel=label)
        ax.set_title(page.add_panel_letter(title))
        set_plain_ticks(ax.xaxis, log=True)
        ax.xaxis.set_major_locator(LogLocator(base=2, numticks=16))
        curves.set_y_scale(
            [ax], table, name, guides=(1,) if name == "accessibility" else (0, 1), bounds=SCORE_BOUNDS
        )
        curves.draw_curves(page, ax, table, "x_position", name, whiskers=True, connect_gaps=True)
        # A model that has a coarser grid of periods needs no note.
        is_noted = (table[f"{name}_reason"] != NOT_RUN) | table[name].isnull().all("period")
        page.add_reason_notes(
            table.assign({f"{name}_reason": table[f"{name}_reason"].where(is_noted, "")}), name
        )
    axes[1].plot(periods, table["state_only"], **BASELINE_LINE)
    axes[2].plot(periods, np.zeros(len(periods)), **BASELINE_LINE)
    axes[2].set_xlabel("Period (steps)")
    page.legend.append((STATE_ONLY_LABEL, BASELINE_LINE))


def draw_spectrum_result(page: Page, result: xr.Dataset) -> None:
    """Draw the result of `measure_spectrum`."""
    draw_spectrum(page, add_model_dimension(page, result.sortby("period"), ["state_only"]))
