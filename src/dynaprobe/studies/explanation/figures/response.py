"""The figure of the covariate response."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from dynaprobe.plotting import style
from dynaprobe.plotting.page import Page

LEAST_SQUARES_STYLE = {"color": style.MUTED, "marker": "x", "markersize": 3.5, "linestyle": "--"}
CONTROL_STYLE = {"linestyle": ":"}
ROW_HEIGHT = 3.3


def draw_covariate_response(page: Page, table: xr.Dataset) -> None:
    """Draw the result of `measure_covariate_response`, or the workflow's table over data sets and models."""
    if "model" not in table.dims:
        table = table.expand_dims(dataset=[""], model=[table.attrs["model"]])
        page.set_styles(style.assign_model_styles(table["model"].values))
    subfigures = page.add_subfigures(*[ROW_HEIGHT] * table.sizes["dataset"])
    for subfigure, name in zip(subfigures, table["dataset"].values, strict=True):
        results = table.sel(dataset=name)
        sizes = results.isel(model=0)
        subfigure.suptitle(
            f"{style.wrap_text(name, 2, lines=1)}{': ' if name else ''}context {int(sizes['context']):,}, horizon "
            f"{int(sizes['horizon'])}, events of {int(sizes['event_length'])} steps, "
            f"{int(sizes['window_count']):,} windows",
            x=0.01,
            ha="left",
            fontsize=style.FONT_SIZE + 1,
        )
        upper, lower = subfigure.subfigures(2, squeeze=False).flat
        gain_axes = upper.subplots(1, table.sizes["event_count"], sharey=True, squeeze=False)[0]
        for ax, count in zip(gain_axes, table["event_count"].values, strict=True):
            _draw_curves(page, ax, results.sel(event_count=count), "gain", "least_squares_gain")
            ax.set(title=f"Gain after {count} event{'s' * int(count != 1)}", xlabel="Effect size (std. dev.)")
        gain_axes[0].set_ylabel("1 = the entire effect")
        error_axis, irrelevant_axis, probe_axis = lower.subplots(1, 3)
        _draw_curves(page, error_axis, results.isel(event_count=-1), "error", "least_squares_error")
        error_axis.set(
            title=f"Error after {count} event{'s' * int(count != 1)}", xlabel="Effect size (std. dev.)"
        )
        error_axis.set_ylabel("Relative to the effect")
        _draw_curves(page, irrelevant_axis, results, "irrelevant_change", "least_squares_irrelevant_change")
        irrelevant_axis.set(title="Irrelevant covariate", xlabel="Past events", ylabel="Change (std. dev.)")
        _draw_curves(page, probe_axis, results, "probe_r", "least_squares_r")
        probe_axis.set(title="Probe of the effect size", xlabel="Past events", ylabel="Correlation r")
        for model, model_style in page.styles.items():
            control_style = model_style.get_marker_properties(hollow=True) | CONTROL_STYLE
            if results["reads_covariates"].sel(model=model):
                _draw_curve(probe_axis, results.sel(model=model), "probe_r_without_covariate", control_style)
        for ax in (*gain_axes, probe_axis):
            ax.axhline(1, color=style.RULE, linewidth=0.6, zorder=0)
    page.legend.append(("Least squares", LEAST_SQUARES_STYLE))
    if (table["reads_covariates"] & table["probe_r_without_covariate"].notnull()).any():
        page.legend.append(
            ("Without the covariate", style.NEUTRAL.get_marker_properties(hollow=True) | CONTROL_STYLE)
        )
    page.add_note(
        "Vertical lines are 95% intervals. Sizes and changes are in standard deviations of the context."
    )
    if len(unreading := table["model"].values[~table["reads_covariates"].any("dataset").values]):
        page.add_note(
            f"The gain is exactly 0 for a model that cannot read covariates: {', '.join(unreading)}."
        )
    page.add_reason_notes(table, "gain", "Gain")
    page.add_reason_notes(table, "probe_r", "Probe")


def _draw_curves(page: Page, ax: Axes, results: xr.Dataset, name: str, reference_name: str) -> None:
    """Draw the variable `name` of each model, and `reference_name`, which is the same for all models."""
    _draw_curve(ax, results.isel(model=0), reference_name, LEAST_SQUARES_STYLE)
    for model, model_style in page.styles.items():
        _draw_curve(ax, results.sel(model=model), name, model_style.get_marker_properties())
    x = results[results[name].isel(model=0).dims[0]].values
    ax.set_xticks(np.log(x), [f"{value:g}" for value in x])
    ax.axhline(0, color=style.RULE, linewidth=0.6, zorder=0)


def _draw_curve(ax: Axes, result: xr.Dataset, name: str, properties: style.LineProperties) -> None:
    x = np.log(result[result[name].dims[0]].values)
    ax.vlines(x, result[f"{name}_low"], result[f"{name}_high"], properties["color"], linewidth=0.7)
    ax.plot(x, result[name], linewidth=0.9, **properties)
