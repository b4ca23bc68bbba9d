"""Accessibility and response over training steps, with one panel per parameter."""

import xarray as xr
from matplotlib.axes import Axes

from dynaprobe.core.arrays import Array
from dynaprobe.plotting import curves, style
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import INTERVAL_NOTE, STATE_MATCHED_NOTE
from dynaprobe.plotting.scales import set_plain_ticks

SCORE_LABELS = {
    "accessibility": "Accessibility",
    "response": "Normalized response",
    "state_matched_response": "State-matched response",
}
# These scores are drawn in place of a normalized score that is undefined at every step.
UNNORMALIZED_SCORES = {"accessibility": "probe_r", "response": "gain"}
# The axis of steps is logarithmic if the largest is this many times the smallest positive one.
MIN_LOG_RATIO = 20


def draw_checkpoint_sweep(page: Page, table: xr.Dataset) -> None:
    titles = curves.format_parameter_titles(table)
    (subfigure,) = page.add_subfigures(0.6 + curves.compute_grid_height(len(titles)))
    axes = curves.add_panel_grid(subfigure, titles, "Scores during training", "Training step", "Score")
    page.set_styles(style.assign_model_styles(SCORE_LABELS.values()))
    page.add_note(f"{INTERVAL_NOTE} {STATE_MATCHED_NOTE}")
    scores = xr.concat([_select_score(page, table, name) for name in SCORE_LABELS], "model")
    curves.set_y_scale(axes, scores, "score")
    for index, ax in enumerate(axes):
        curves.draw_curves(page, ax, scores.isel(parameter=index), "training_step", "score", whiskers=True)
        _set_step_scale(ax, table["training_step"].values)


def _select_score(page: Page, table: xr.Dataset, name: str) -> xr.Dataset:
    """Return `score` (training_step, parameter) with its interval, and add the notes on undefined values."""

    def select_variable(variable: str) -> xr.Dataset:
        return xr.Dataset({f"score{end}": table[variable + end].variable for end in ("", "_low", "_high")})

    score, is_undefined = select_variable(name), table[name].isnull().all("training_step")
    reasons = table[f"{name}_reason"]
    if substitute := UNNORMALIZED_SCORES.get(name):
        is_replaced = (is_undefined & table[substitute].notnull().any("training_step")).variable
        score = score.where(~is_replaced, select_variable(substitute))
        reasons = reasons.where(~is_replaced, "")
        if codes := ", ".join(table["parameter"].values[is_replaced.values]):
            page.add_note(f"{SCORE_LABELS[name]} is undefined for {codes}, so the curve shows {substitute}.")
    page.add_reason_notes(table.assign({f"{name}_reason": reasons}), name, SCORE_LABELS[name])
    return score.assign_coords(training_step=table["training_step"].values)


def _set_step_scale(ax: Axes, steps: Array) -> None:
    smallest = steps[steps > 0].min(initial=max(1, steps.max()))
    if steps.max() < MIN_LOG_RATIO * smallest:
        set_plain_ticks(ax.xaxis, max_ticks=3)
        return
    ax.set_xscale("symlog", linthresh=smallest, linscale=0.5)
    ticks = steps[:: -(1 + len(steps) // 5)]
    ax.set_xticks(ticks, list(map(str, ticks)))
    ax.minorticks_off()
    ax.autoscale(axis="x")
