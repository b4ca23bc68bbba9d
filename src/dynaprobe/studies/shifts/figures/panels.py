"""Plot elements of the non-stationarity figures: method styles, curves over strength and tables of numbers."""

import math
from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from dynaprobe.core.arrays import Array
from dynaprobe.plotting import style
from dynaprobe.plotting.curves import draw_curves, set_subtitle, set_y_scale
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.scales import set_plain_ticks
from dynaprobe.studies.shifts.experiments import BASELINES, TARGET_RECALL
from dynaprobe.studies.shifts.tables import explain_missing_limits

GRAYS = ("#b0b0b0", "#444444", "#777777", "#8c7b6b", "#000000")
BASELINE_STYLES = [style.SeriesStyle(*properties) for properties in zip(GRAYS, "<ph>*", strict=True)]
STRENGTH_LABEL = "Strength of the shift"
LIMITS_TITLE = "Smallest strength detected with 90% recall at 5% false alarms"
LIMITS_NOTE = (
    "Detection limits: the smallest of each column is bold. In brackets: false alarms on the test windows. In gray: "
    "why even the strongest shift is not detected, by its recall or, in a real series, by over 10% false alarms."
)
ROW_INCHES = 0.15


def register_method_styles(page: Page, table: xr.Dataset) -> None:
    """Give `page` a style per method, gray for baselines, and add a note for each excluded model."""
    styles = page.styles | dict(zip(BASELINES, BASELINE_STYLES, strict=True))
    page.set_styles({name: styles[name] for name in table["method"].values})
    add_exclusion_notes(page, table)


def add_exclusion_notes(page: Page, table: xr.Dataset) -> None:
    for model, reason in zip(table["model"].values, table["left_out"].values, strict=True):
        if reason:
            page.add_note(f"{model} is left out at {table.attrs['window_length']} steps: {reason}.")


def draw_example_windows(
    subfigure: SubFigure, windows: xr.DataArray, title: str, sharey: bool = False
) -> None:
    """Draw one panel per window. `title` is a format string that receives the window's label."""
    for ax, window in zip(subfigure.subplots(1, len(windows), sharey=sharey), windows, strict=True):
        ax.plot(window, color=style.INK, linewidth=0.5)
        set_subtitle(ax, title.format(window[windows.dims[0]].item()))
        ax.set_xticks([0, len(window)])
        set_plain_ticks(ax.yaxis, max_ticks=3)


def draw_strength_curves(
    page: Page, ax: Axes, table: xr.Dataset, name: str, strengths: Array, chance: float
) -> None:
    """Draw `name`, shape (method, strength), at evenly spaced positions of the increasing `strengths`."""
    indexed = table.assign(
        position=table[name][table[name].dims[1]].pipe(lambda s: s.copy(data=strengths.searchsorted(s)))
    )
    draw_curves(page, ax, indexed, "position", name, whiskers=table[name].shape[1] == 1)
    set_y_scale([ax], indexed, name, guides=(0, chance, 1))
    ax.set_xticks(range(len(strengths)), [f"{s:.2g}".replace("0.", ".") for s in strengths])
    ax.set_xlim(-0.3, len(strengths) - 0.7)


def draw_number_table(
    ax: Axes, shading: Array, texts: Sequence[Sequence[str]], rows: Sequence[str], columns: Sequence[str]
) -> None:
    """Draw `texts` in cells colored by `shading`, which is between 0 and 1, or NaN for white."""
    ax.pcolormesh(
        *(np.arange(n + 1) - 0.5 for n in shading.shape[::-1]), shading, cmap="Blues", vmin=0, vmax=2
    )
    for (row, column), text in np.ndenumerate(np.array(texts)):
        ax.text(column, row, text, ha="center", va="center_baseline")
    ax.set_xticks(range(len(columns)), columns)
    ax.set_yticks(range(len(rows)), [style.wrap_text(row, 1.5, lines=1) for row in rows])
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.invert_yaxis()


def draw_limits_table(page: Page, ax: Axes, table: xr.Dataset) -> None:
    limits = table["detection_limit"]
    at_limit = table[["recall", "false_alarms"]].sel(strength=limits.fillna(table["strength"].max()))
    texts = np.vectorize(_format_limit)(
        limits.values, at_limit["recall"].values, at_limit["false_alarms"].values
    )
    if reason := explain_missing_limits(table):
        texts[:] = "–"
        page.add_note(f"No detection limits for {table['dataset'].item()}: {reason}.")
    methods, shifts = list(table["method"].values), list(table["shift"].values)
    draw_number_table(ax, 1.05 - np.sqrt(limits.values), texts.tolist(), methods, shifts)
    is_minimum = (limits == limits.min("method")).values
    for text, limit, is_best in zip(ax.texts, limits.values.flat, is_minimum.flat, strict=True):
        text.set(weight="bold" if is_best else "normal", color=style.MUTED if np.isnan(limit) else style.INK)
    ax.tick_params(labeltop=True, labelbottom=False)
    page.add_note(LIMITS_NOTE)


def _format_limit(limit: float, recall: float, false_alarms: float) -> str:
    if not np.isnan(limit):
        return f"{limit:g} ({false_alarms:.0%})"
    return f"recall {math.floor(100 * recall)}%" if recall < TARGET_RECALL else f"{false_alarms:.0%} false"
