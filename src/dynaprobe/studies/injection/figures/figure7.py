"""Figure 7: the probe correlation and both gains of injected components, by strength and data set."""

from itertools import batched

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from dynaprobe.plotting import style
from dynaprobe.plotting.curves import draw_curves, set_y_scale
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import RAW_FEATURES_LABEL, RAW_FEATURES_LINE
from dynaprobe.plotting.scales import UNBOUNDED, stack_interval

SCORE_TITLES = {"probe_r": "probe\ncorrelation", "raw_gain": "uncentered\ngain", "gain": "centered\ngain"}
# Each control is a band over the range of the models' estimates.
CONTROLS: dict[str, tuple[str, style.LineProperties]] = {
    "gain_shuffled": ("Shuffled (all models)", {"color": "#dddddd", "linewidth": 2.0}),
    "gain_no_injection": ("Nothing injected", {"color": style.MUTED, "linewidth": 0.8}),
}
RAW_LINE: style.LineProperties = {"color": style.INK, "linestyle": RAW_FEATURES_LINE, "linewidth": 0.9}
DATASETS_PER_NOTE = 4


def draw_figure7(page: Page, table: xr.Dataset) -> None:
    table = table.sortby("strength")
    model_count, datasets = table.sizes["model"], table["dataset"].values
    # Strengths are evenly spaced, and each model has an offset so that the intervals do not overlap.
    offsets = (np.arange(model_count) - (model_count - 1) / 2) * min(0.08, 0.55 / model_count)
    table["x_position"] = ("model", "strength"), offsets[:, None] + np.arange(table.sizes["strength"])
    columns = [
        (component, score)
        for component in table["component"].values
        for score in SCORE_TITLES
        if score in table
    ]
    (subfigure,) = page.add_subfigures(0.85 + 1.35 * len(datasets))
    axes = subfigure.subplots(len(datasets), len(columns), squeeze=False)
    page.add_note(
        "Whiskers are 95% block-bootstrap intervals. The uncentered gain is the fraction of the "
        "component that the forecast follows. The centered gain subtracts the mean over the horizon, so for a "
        "trend it scores only the slope: it can be negative while the forecast moves in the trend's direction."
    )
    for column, (component, score) in zip(axes.T, columns, strict=True):
        scores, controls = (
            table.sel(component=component),
            {"gain": [*CONTROLS], "probe_r": ["probe_r_raw"]}.get(score, []),
        )
        column[0].set_title(
            page.add_panel_letter(f"{style.capitalize_first(component)}:\n{SCORE_TITLES[score]}")
        )
        set_y_scale(column, scores, score, *controls, bounds=UNBOUNDED)
        for ax, dataset in zip(column, datasets, strict=True):
            _draw_panel(page, ax, scores.sel(dataset=dataset), score)
            ax.tick_params(labelbottom=ax is column[-1])
    for ax, dataset in zip(axes[:, 0], datasets, strict=True):
        ax.set_ylabel(style.wrap_text(dataset, 1.2), weight="bold")
    for batch in batched(datasets, DATASETS_PER_NOTE, strict=False):
        page.add_note(" ".join(_describe_windows(table.sel(dataset=dataset)) for dataset in batch))
    for note in filter(None, table["model_notes"].values.ravel().tolist()) if "model_notes" in table else ():
        page.add_note(note)
    subfigure.supxlabel("Strength (RMS of the added component, in standard deviations of the context)")
    page.legend += CONTROLS.values()
    page.legend.append((RAW_FEATURES_LABEL, RAW_LINE))
    for score, label in {
        "probe_r": "Probe",
        "gain": "Centered gain",
        "raw_gain": "Uncentered gain",
        "probe_r_raw": "Raw-series probe",
    }.items():
        page.add_reason_notes(table, score, label)


def _describe_windows(scores: xr.Dataset) -> str:
    blocks = f" in {int(scores['blocks']):,} blocks" if scores["blocks"] else ""
    return f"{scores['dataset'].item()}: {int(scores['windows']):,} windows{blocks}."


def _draw_panel(page: Page, ax: Axes, table: xr.Dataset, score: str) -> None:
    strengths = table["strength"].values
    draw_curves(page, ax, table, "x_position", score, whiskers=True)
    if score == "probe_r":
        values, low, high = stack_interval(table, "probe_r_raw")
        ax.fill_between(range(len(values)), low, high, color=style.INK, alpha=0.12, linewidth=0)
        ax.plot(values, marker="_", zorder=4, **RAW_LINE)
    for control in CONTROLS if score == "gain" else ():
        values = table[control].values
        ax.fill_between(
            range(len(strengths)),
            np.fmin.reduce(values),
            np.fmax.reduce(values),
            zorder=0.8,
            **CONTROLS[control][1],
        )
    ax.set_xticks(range(len(strengths)), [f"{strength:g}" for strength in strengths])
    ax.set_xlim(-0.4, len(strengths) - 0.6)
