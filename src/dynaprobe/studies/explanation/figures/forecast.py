"""The figure of one forecast's explanation."""

import numpy as np
import xarray as xr
from matplotlib import dates, ticker
from matplotlib.axes import Axes

from dynaprobe.core.arrays import Array
from dynaprobe.plotting import style
from dynaprobe.plotting.page import Page
from dynaprobe.studies.explanation.summary import describe_subject, format_quantity

FORECAST_COLOR, WHAT_IF_COLOR = style.COLORS[:2]
COVARIATE_COLORS = ("#E69F00", "#009E73", "#CC79A7", "#332288", "#882255", "#999933")
OTHER_COLOR = "#56B4E9"
# The gray levels of the oldest and the latest segment.
SEGMENT_GRAYS = (0.82, 0.3)
MAX_SEGMENT_ROWS = 8
BAND_ALPHA = 0.2
ACTUAL_STYLE: style.LineProperties = {"color": style.INK, "marker": "o", "markersize": 2, "linestyle": ""}
BASE_STYLE: style.LineProperties = {"color": style.MUTED, "linewidth": 0.8, "linestyle": "--"}


def draw_explanation(page: Page, explanation: xr.Dataset) -> None:
    """Draw the result of `explain_forecast`: the history, the forecast, and the contributions to it."""
    has_gradients = "integrated_gradients" in explanation and bool(
        explanation["completeness_error"].notnull()
    )
    top, bottom = page.add_subfigures(2.7 if has_gradients else 1.7, 3.6)
    history_axes = top.subplots(
        1 + has_gradients, sharex=True, squeeze=False, height_ratios=[3, 2][: 1 + has_gradients]
    )[:, 0]
    _draw_history(page, history_axes[0], explanation)
    if has_gradients:
        _draw_gradients(page, history_axes[1], explanation)
    axes = bottom.subplot_mosaic("fm;cm", width_ratios=[2.4, 1])
    axes["c"].sharex(axes["f"])
    axes["f"].set_title(page.add_panel_letter("Forecast"))
    axes["f"].set_ylabel(style.wrap_text(explanation.attrs["target"], 1.3))
    step_edges = np.arange(explanation.sizes["horizon"] + 1) + 0.5
    axes["f"].stairs(explanation["base_forecast"], step_edges, baseline=None, **BASE_STYLE)
    _draw_forecasts(axes["f"], explanation["horizon"].values, explanation)
    labels, colors, values = _select_rows(explanation)
    _draw_contributions(page, axes["c"], colors, values)
    _draw_mean_contributions(page, axes["m"], labels, colors, values)
    _add_legend(page, explanation)
    for sentence in (explanation.attrs["summary"] + "\n" + explanation.attrs["notes"]).strip().splitlines():
        page.add_note(sentence)


def _draw_forecasts(ax: Axes, x: Array, explanation: xr.Dataset) -> None:
    for name, color in (("what_if_quantiles", WHAT_IF_COLOR), ("forecast_quantiles", FORECAST_COLOR)):
        if name not in explanation:
            continue
        low, high = explanation[name].values[:, [0, -1]].T
        if len(x) == 1:
            ax.vlines(x, low, high, color, alpha=BAND_ALPHA, linewidth=6)
        ax.fill_between(x, low, high, color=color, alpha=BAND_ALPHA, linewidth=0)
        median = explanation[name].sel(quantile_level=0.5)
        ax.plot(x, median, color=color, linewidth=1.1, marker="_" if len(x) == 1 else "")
    ax.plot(x, explanation["actual"], **ACTUAL_STYLE)


def _draw_history(page: Page, ax: Axes, explanation: xr.Dataset) -> None:
    times, future_times = explanation["context_time"].values, explanation["time"].values
    title = f"{describe_subject(explanation)}, forecast by {explanation.attrs['model']}"
    ax.set_title(page.add_panel_letter(style.wrap_text(title, 5, lines=1)))
    ax.plot(times, explanation["history"], color=style.INK, linewidth=0.6)
    _draw_forecasts(ax, future_times, explanation)
    ax.axvline(future_times[0], color=style.MUTED, linewidth=0.6)
    segments = explanation.dropna("feature", subset=["segment_start"])
    for label, start in zip(segments["feature"].values, segments["segment_start"].values, strict=True):
        ax.axvline(times[int(start)], color=style.RULE, linewidth=0.6, zorder=0)
        if segments.sizes["feature"] <= MAX_SEGMENT_ROWS:
            ax.text(
                times[int(start)],
                1,
                f" {label}",
                color=style.MUTED,
                va="top",
                transform=ax.get_xaxis_transform(),
            )
    ax.margins(x=0.005, y=0.14)
    ax.set_ylabel(style.wrap_text(explanation.attrs["target"], 1.3))
    if times.dtype.kind == "M":
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(ax.xaxis.get_major_locator()))


def _draw_gradients(page: Page, ax: Axes, explanation: xr.Dataset) -> None:
    ax.set_title(page.add_panel_letter("Integrated gradients of the mean forecast"))
    ax.vlines(
        explanation["context_time"].values, 0, explanation["integrated_gradients"], style.INK, linewidth=0.6
    )
    ax.axhline(0, color=style.RULE, linewidth=0.6, zorder=0)
    ax.set_ylabel("Contribution")
    ax.margins(x=0.005)


def _select_rows(explanation: xr.Dataset) -> tuple[list[str], list[str], Array]:
    """Return the labels, colors and (row, horizon) values to draw. Features beyond the limits are summed."""
    names, values = explanation["feature"].values, explanation["shapley"].values
    is_segment, order = explanation["feature_role"].values == "history", np.argsort(-np.abs(values).mean(1))
    segments = np.sort(order[is_segment[order]][:MAX_SEGMENT_ROWS])
    covariates = np.sort(order[~is_segment[order]][: len(COVARIATE_COLORS)])
    colors = [f"{gray:.3f}" for gray in np.linspace(*SEGMENT_GRAYS, len(segments))]
    colors += COVARIATE_COLORS[: len(covariates)]
    rows = np.r_[segments, covariates]
    if len(remaining_values := np.delete(values, rows, 0)):
        return (
            [*names[rows], f"{len(remaining_values)} more"],
            [*colors, OTHER_COLOR],
            np.vstack([values[rows], remaining_values.sum(0)]),
        )
    return list(names[rows]), colors, values[rows]


def _draw_contributions(page: Page, ax: Axes, colors: list[str], values: Array) -> None:
    ax.use_sticky_edges = False
    steps = np.arange(1, values.shape[1] + 1)
    for signed_values in (values.clip(min=0), values.clip(max=0)):
        for row, top, color in zip(signed_values, signed_values.cumsum(0), colors, strict=True):
            ax.stairs(top, np.r_[0, steps] + 0.5, baseline=top - row, color=color, fill=True, linewidth=0)
    ax.axhline(0, color=style.INK, linewidth=0.6)
    ax.margins(x=0.01, y=0.05)
    ax.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    ax.set_title(page.add_panel_letter("Shapley values, which sum to forecast minus base"))
    ax.set(xlabel="Steps ahead", ylabel="Contribution")


def _draw_mean_contributions(
    page: Page, ax: Axes, labels: list[str], colors: list[str], values: Array
) -> None:
    sizes, rows = np.abs(values).mean(1), np.arange(len(labels))
    bars = ax.barh(rows, sizes, 0.65, color=colors)
    ax.bar_label(
        bars, [("+" if mean > 0 else "") + format_quantity(mean) for mean in values.mean(1)], padding=2
    )
    ax.set_yticks(rows, [style.wrap_text(label, 0.9) for label in labels])
    ax.set_title(page.add_panel_letter("Over the horizon"))
    ax.set(xlabel="Mean absolute Shapley value\n(label: signed mean)", ylim=(len(rows) - 0.5, -0.5))
    ax.set_xlim(0, 1.45 * sizes.max() or 1)


def _add_legend(page: Page, explanation: xr.Dataset) -> None:
    levels = explanation["quantile_level"].values
    page.legend = [("Forecast", {"color": FORECAST_COLOR})]
    if len(levels) > 1:
        band_style = {"color": FORECAST_COLOR, "alpha": BAND_ALPHA, "linewidth": 6, "solid_capstyle": "butt"}
        page.legend.append((f"{levels[-1] - levels[0]:.0%} band", band_style))
    page.legend.append(("Base forecast", BASE_STYLE))
    if explanation["actual"].notnull().any():
        page.legend.append(("Actual", ACTUAL_STYLE))
    if "what_if" in explanation.attrs:
        page.legend.append((f"What if {explanation.attrs['what_if']}", {"color": WHAT_IF_COLOR}))
