"""The figure of a sparse autoencoder."""

import numpy as np
import xarray as xr
from matplotlib.figure import SubFigure

from dynaprobe.plotting import style
from dynaprobe.plotting.curves import set_subtitle
from dynaprobe.plotting.page import Page
from dynaprobe.studies.mechanisms.figures.models import add_model_subfigures

SCORE_TITLES = {"explained_variance": "Explained variance", "forecast_error": "Forecast error"}
SCORE_INCHES, EXAMPLE_INCHES = 1.4, 0.42


def draw_autoencoder(page: Page, table: xr.Dataset) -> None:
    for subfigure, result in add_model_subfigures(
        page, table, lambda result: SCORE_INCHES + 0.6 + EXAMPLE_INCHES * result.sizes["example"]
    ):
        heights = [SCORE_INCHES, 0.6 + EXAMPLE_INCHES * result.sizes["example"]]
        top, bottom = subfigure.subfigures(2, height_ratios=heights, squeeze=False).flat
        _draw_scores(top, result)
        _draw_examples(bottom, result)
    page.add_note(
        f"All values are from held-out series. Both reconstructions have {table.attrs['k']} active components. "
        "The forecast error is in standard deviations of the context."
    )


def _draw_scores(subfigure: SubFigure, result: xr.Dataset) -> None:
    names = [name for name in SCORE_TITLES if name in result and result[name].notnull().any()]
    *score_axes, frequency_ax = subfigure.subplots(1, len(names) + 1)
    for ax, name in zip(score_axes, names, strict=True):
        bars = ax.bar(["Autoencoder", "PCA"], result[name].values, 0.6, color=[style.COLORS[0], style.RULE])
        ax.bar_label(bars, fmt="%.3g", padding=1)
        ax.set_ymargin(0.2)
        set_subtitle(ax, SCORE_TITLES[name])
    frequency = result["frequency"].values
    frequency_ax.hist(np.log10(frequency[frequency > 0]), 20, color=style.COLORS[0])
    frequency_ax.set_xlabel("log10 of the fraction of active tokens")
    set_subtitle(frequency_ax, f"{len(frequency)} features, {float(result['dead_fraction']):.0%} dead")


def _draw_examples(subfigure: SubFigure, result: xr.Dataset) -> None:
    grid = subfigure.subplots(result.sizes["example"], result.sizes["rank"], sharex=True, squeeze=False)
    set_subtitle(grid[0, 0], "Top windows")
    for axes, feature, contexts in zip(
        grid, result["example"].values, result["example_context"].values, strict=True
    ):
        axes[0].set_ylabel(_describe_feature(result, feature), rotation=0, ha="right", va="center")
        for ax, context in zip(axes, contexts, strict=True):
            ax.plot(context, color=style.INK, linewidth=0.4)
            ax.set_yticks([])


def _describe_feature(result: xr.Dataset, feature: int) -> str:
    if "correlation" not in result or (correlations := result["correlation"][feature]).isnull().all():
        return f"Feature {feature}"
    strongest = correlations[int(np.nanargmax(abs(correlations.values)))]
    return f"Feature {feature}\nr = {float(strongest):.2f} with {strongest['parameter'].item()}"
