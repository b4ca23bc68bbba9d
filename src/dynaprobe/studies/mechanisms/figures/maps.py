"""The heat maps of activation patching and of layer similarity."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import AsinhNorm

from dynaprobe.plotting.curves import set_subtitle
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.results import MAX_TICK_COUNT, draw_heat_map
from dynaprobe.plotting.scales import PLAIN_FORMATTER
from dynaprobe.studies.mechanisms.figures.models import add_model_subfigures

PATCHING_TITLES = {"recovery": "Exact", "approximate_recovery": "Gradient approximation"}
LAYER_INCHES = 0.12
# Colors are linear up to this fraction of the largest value, and logarithmic beyond it, so that small cells show.
LINEAR_FRACTION = 0.05


def draw_patching(page: Page, table: xr.Dataset) -> None:
    by = table.attrs["by"]
    for subfigure, result in add_model_subfigures(
        page, table, lambda result: 1.2 + LAYER_INCHES * max(result.sizes["layer"], 6)
    ):
        maps = {
            title: result[name].transpose("layer", by)
            for name, title in PATCHING_TITLES.items()
            if name in result
        }
        limit = max(float(abs(values).fillna(0).max()) for values in maps.values()) or 1.0
        for ax, (title, values) in zip(
            subfigure.subplots(1, len(maps), squeeze=False)[0], maps.items(), strict=True
        ):
            draw_heat_map(ax, values, "Recovery", (-limit, limit))
            _compress_colors(ax, limit)
            ax.tick_params(labelleft=ax.get_subplotspec().is_first_col())
            ax.set_xlabel(by.capitalize())
            set_subtitle(ax, title)
            if by == "token":
                _label_tokens(ax, result)
        if reason := result.attrs.get("reason"):
            page.add_note(f"Undefined for {result.attrs['model']}: {reason}.")
        if "agreement" in result:
            page.add_note(
                f"For {result.attrs['model']}, the two maps have a correlation of {float(result['agreement']):.2f}, "
                f"and differ by at most {float(result['max_error']):.2g}."
            )
    page.add_note(
        "A recovery of 1 means that patching this cell alone moves the target's forecast to the source's. "
        "Gray cells are undefined. The color scale is not linear."
    )


def draw_similarity(page: Page, table: xr.Dataset) -> None:
    for subfigure, result in add_model_subfigures(
        page, table, lambda result: 1.3 + LAYER_INCHES * result.sizes["layer"]
    ):
        ax = subfigure.subplots()
        draw_heat_map(ax, result["cka"].transpose("layer", "other_layer"), "Debiased linear CKA", (0, 1))
        ax.set_xlabel(f"Layer of {table.attrs['other_model']}")
    page.add_note(
        f"Measured on {table.attrs['series_count']} series. Negative estimates have the color of 0."
    )
    page.add_reason_notes(table, "cka")


def _compress_colors(ax: Axes, limit: float) -> None:
    (image,) = ax.images
    image.set_norm(AsinhNorm(LINEAR_FRACTION * limit, -limit, limit))
    assert image.colorbar is not None
    tick = 10 ** np.floor(np.log10(1.001 * limit))
    image.colorbar.set_ticks([-tick, -tick / 10, 0, tick / 10, tick])
    image.colorbar.formatter = PLAIN_FORMATTER
    image.colorbar.minorticks_off()


def _label_tokens(ax: Axes, result: xr.Dataset) -> None:
    """Label the ticks with the first time step of each token. The labels of other tokens name their kind."""
    kinds, starts = result["token_kind"].values, result["time_start"].values
    first_indices = [
        index for index, kind in enumerate(kinds) if kind != "context" and kind != kinds[index - 1]
    ]
    labels = {
        int(index): f"{starts[int(index)]:g}" for index in ax.get_xticks() if np.isfinite(starts[int(index)])
    }
    labels |= {index: kinds[index] for index in first_indices}
    if len(kinds) > MAX_TICK_COUNT:
        # The labels of adjacent tokens would overlap.
        labels = {index: label for index, label in labels.items() if index + 1 not in labels}
    ax.set_xticks(list(labels), list(labels.values()), rotation=90)
    ax.set_xlabel("Token, by its first time step")
