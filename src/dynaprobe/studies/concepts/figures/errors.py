"""Forecast error through named concepts, from the concepts alone, and of the baselines. Lower is better."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from dynaprobe.core.store import get_recorded_settings
from dynaprobe.plotting import style
from dynaprobe.plotting.intervals import draw_intervals
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.scales import stack_interval
from dynaprobe.studies.concepts.design import ANCHOR_DESCRIPTIONS

SETTINGS = {"future": "future known", "lookback": "look-back only"}
CONCEPT_STYLES = {
    "concepts": style.SeriesStyle(style.COLORS[0], "o"),
    "concepts-only": style.SeriesStyle(style.COLORS[1], "s"),
}
LABELS = {
    "concepts": "Concept forecaster",
    "concepts-only": "Its concepts alone",
    "boosting-context": "Boosting, with context",
    "constant": "Training median",
    "lookback-mean": "Look-back mean",
    "persistence": "Last value",
}


def get_study_setting(table: xr.Dataset, key: str, default: object = "") -> object:
    return get_recorded_settings(table).get(f"concepts.{key}", default)


def draw_concept_errors(page: Page, table: xr.Dataset) -> None:
    stations, height = table["station"].values, 0.62 + 0.135 * table.sizes["method"]
    for subfigure, station in zip(page.add_subfigures(*[height] * len(stations)), stations, strict=True):
        axes = subfigure.subplots(1, len(SETTINGS), sharey=True)
        for ax, (setting, setting_label) in zip(axes, SETTINGS.items(), strict=True):
            ax.set_title(
                page.add_panel_letter(f"{style.wrap_text(station, 1.5, lines=1)}: {setting_label}"),
                size=style.FONT_SIZE,
            )
            _draw_cell(ax, table.sel(station=station, setting=setting))
    seeds = table.sizes["seed"]
    page.add_note(
        f"Errors on the {get_study_setting(table, 'split', 'test')} split, in the target's units; design: "
        f"{get_study_setting(table, 'design', 'ours')}; {'one seed' if seeds == 1 else f'mean of {seeds} seeds'}. "
        f"Lines are 95% intervals over blocks of windows{' and seeds' * (seeds > 1)}."
    )
    page.add_note(
        "Boosting sees each step's own covariates; with context, also those 1 and 3 steps away, and the look-back "
        "if that helps on validation. A star marks the baseline that is best on validation."
    )
    if (table["sampled_windows"] < table["windows"]).any():
        every = get_study_setting(table, "zero_shot_every", "several")
        page.add_note(
            f"A zero-shot model is scored on one window in {every}. The tick is the concept forecaster on those."
        )
    for station, anchor in table["anchor"].isel(setting=0).to_series().items():
        if anchor != "none":
            page.add_note(f"{station}: {ANCHOR_DESCRIPTIONS[anchor]} is always added outside the concepts.")
    page.add_reason_notes(table, "mae")


def _draw_cell(ax: Axes, cell: xr.Dataset) -> None:
    methods = cell["method"].values.tolist()
    ends = np.fmax(cell["mae_high"].values, cell["mae"].values)
    for y, method in enumerate(methods):
        errors, method_style = cell.sel({"method": method}), CONCEPT_STYLES.get(method, style.NEUTRAL)
        interval = stack_interval(cell, "mae")[:, [y]]
        draw_intervals(ax, np.array([y]), interval, method_style.get_marker_properties(), bar_height=0.7)
        if errors["zero_shot"]:
            ax.plot(
                cell["mae_sampled"].sel({"method": "concepts"}),
                y,
                "|",
                color=CONCEPT_STYLES["concepts"].color,
                ms=7,
            )
        gap = f" ({float(cell['gap']):+z.1%})" if method == "concepts-only" else ""
        star = " *" * (method == cell["rival"].item())
        ax.annotate(
            f"{float(errors['mae']):#.4g}".rstrip(".") + gap + star,
            (ends[y], y),
            (4, 0),
            textcoords="offset points",
            va="center",
        )
    ax.set(xlim=(0, 1.35 * ends.max() or 1), ylim=(len(methods) - 0.5, -0.5))
    ax.set_yticks(
        range(len(methods)), [LABELS.get(method, style.capitalize_first(method)) for method in methods]
    )
    ax.set_xlabel(f"MAE (with flipped concepts: ×{float(cell['flip_ratio']):.1f})")
