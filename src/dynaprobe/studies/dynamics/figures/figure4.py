"""Local and projected gain by layer and rank, with k90 and its controls: random weights, and no model at all."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import SubFigure
from matplotlib.markers import CARETUPBASE

from dynaprobe.core.arrays import Array
from dynaprobe.plotting import curves, matrices, style
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import format_model_labels
from dynaprobe.plotting.rows import drop_undefined_parameters
from dynaprobe.plotting.scales import set_plain_ticks

NULL_LABEL = "No model (SVD null)"
NULL_LINE: style.LineProperties = {
    "color": style.INK,
    "linewidth": 0.8,
    "linestyle": (0, (4, 1, 1, 1)),
    "zorder": 4,
}
GRID_ROW_INCHES = 0.95


def draw_figure4(page: Page, table: xr.Dataset) -> None:
    page.add_note(
        "k90 is the smallest rank that keeps 90% of the local gain, at layers where that gain is at least 0.5. "
        "In a to c, a curve is the median over parameters, and an arrowhead marks a lower bound. In d, bands are 95% "
        "bootstrap intervals, and a curve ends at the rank that its directions span."
    )
    table = drop_undefined_parameters(page, table, "local_gain")
    page.add_reason_notes(table, "local_gain")
    last_layer = table.isel(layer=table["depth"].fillna(0).argmax("layer").reset_coords(drop=True))
    k90_rows = _list_k90_rows(last_layer)
    top, middle, bottom = page.add_subfigures(
        1.7,
        curves.compute_grid_height(table.sizes["parameter"], GRID_ROW_INCHES),
        matrices.compute_matrix_height(len(k90_rows), table.sizes["parameter"]),
    )
    _draw_by_depth(page, top.subplots(1, 3), _select_shared_parameters(page, table))
    _draw_by_rank(page, middle, last_layer)
    _draw_k90_matrix(page, bottom.subplots(), last_layer, k90_rows)
    if _has_values(table, "local_gain_random"):
        page.legend.append(("Random weights", curves.CONTROL_LEGEND_LINE))
    if _has_values(table, "k90_null"):
        page.legend.append((NULL_LABEL, NULL_LINE))
        page.add_note(
            "The null projects the true changes of the future onto their own leading singular vectors."
        )


def _has_values(table: xr.Dataset, name: str) -> bool:
    return name in table and bool(table[name].count())


def _select_shared_parameters(page: Page, table: xr.Dataset) -> xr.Dataset:
    """Select the parameters that every curve has, so that the medians are comparable."""
    is_shared = np.ones(table.sizes["parameter"], bool)
    for name in {"local_gain", "local_gain_random"} & set(table.data_vars):
        is_measured = table[name].notnull().any("layer")
        is_shared &= (is_measured | ~is_measured.any("parameter")).all("model").values
    if is_shared.all() or not is_shared.any():
        return table
    page.add_note(
        f"The medians are over {', '.join(table['parameter'].values[is_shared])}, which every curve has."
    )
    return table.isel(parameter=is_shared)


def _draw_by_depth(page: Page, axes: list[Axes], table: xr.Dataset) -> None:
    ranks = table["rank"].values
    rank = ranks[len(ranks) // 2]
    texts = {
        "local_gain": ("Local direction", "Pooled gain"),
        "projected_gain": (f"Projected to rank {rank}", "Pooled gain"),
        "k90": ("Required rank", "k90"),
    }
    suffixes = ["", "_random"] if _has_values(table, "local_gain_random") else [""]
    scores = table.assign(
        {f"projected_gain{s}": _select_rank(table[f"projected_gain{s}"], rank) for s in suffixes}
    )
    names = [name + suffix for name in texts for suffix in suffixes]
    medians = curves.summarize_over_parameters(scores, *names)[[*names, "depth"]]
    for ax, (name, (title, label)) in zip(axes, texts.items(), strict=True):
        ax.set(xlabel=curves.DEPTH_LABEL, ylabel=label, title=page.add_panel_letter(title))
        for suffix in suffixes:
            curves.draw_curves(page, ax, medians, "depth", name + suffix, control=bool(suffix))
    axes[2].set(yscale="log", ylim=(0.8, 2 * ranks[-1]))
    _set_rank_ticks(axes[2].yaxis, ranks)
    curves.set_depth_scale(axes)
    curves.set_y_scale(axes[:2], medians, *(name for name in names if "gain" in name))
    if _has_values(table, "k90_null"):
        axes[1].axhline(float(_select_rank(table["null_gain"], rank).median()), **NULL_LINE)
        axes[2].axhline(float(table["k90_null"].median()), **NULL_LINE)
    for suffix in suffixes:
        is_bound = 2 * table[f"k90{suffix}_is_lower_bound"].sum("parameter") >= table[f"k90{suffix}"].count(
            "parameter"
        )
        bounds = medians[f"k90{suffix}"].where(is_bound).values
        for model_style, depths, model_bounds in zip(
            page.styles.values(), table["depth"].values, bounds, strict=True
        ):
            axes[2].plot(
                depths,
                1.3 * model_bounds,
                color=model_style.color,
                marker=CARETUPBASE,
                markersize=3,
                linestyle="",
            )


def _select_rank(gains: xr.DataArray, rank: int) -> xr.DataArray:
    """Return the gains at `rank`. A projection is constant above the rank that the directions span."""
    lower_ranks = gains.sel(rank=slice(rank))
    return lower_ranks.isel(rank=(lower_ranks.count("rank") - 1).clip(0).reset_coords(drop=True), drop=True)


def _draw_by_rank(page: Page, subfigure: SubFigure, last_layer: xr.Dataset) -> None:
    ranks, heading = last_layer["rank"].values, page.add_panel_letter("Projected gain at the last layer")
    axes = curves.add_panel_grid(
        subfigure, curves.format_parameter_titles(last_layer), heading, "Rank of the subspace", "Pooled gain"
    )
    curves.set_y_scale(axes, last_layer, "projected_gain")
    for index, ax in enumerate(axes):
        parameter_table = last_layer.isel(parameter=index)
        ax.set(xscale="log", xlim=(ranks[0] / 1.4, ranks[-1] * 1.4))
        _set_rank_ticks(ax.xaxis, ranks)
        curves.draw_curves(page, ax, parameter_table, "rank", "projected_gain")
        if "null_gain" in parameter_table:
            ax.plot(ranks, parameter_table["null_gain"], **NULL_LINE)


def _list_k90_rows(last_layer: xr.Dataset) -> list[tuple[str, Array, Array]]:
    """Return the label, k90 by parameter, and whether each is a lower bound, for every row of the matrix."""
    rows = []
    if _has_values(last_layer, "k90_null"):
        rows.append((NULL_LABEL, last_layer["k90_null"].values, last_layer["k90_null_is_lower_bound"].values))
    for index, label in enumerate(format_model_labels(last_layer)):
        scores = last_layer.isel(model=index)
        rows.append((label, scores["k90"].values, scores["k90_is_lower_bound"].values))
        if _has_values(scores, "local_gain_random"):
            rows.append(
                ("random weights", scores["k90_random"].values, scores["k90_random_is_lower_bound"].values)
            )
    return rows


def _draw_k90_matrix(
    page: Page, ax: Axes, last_layer: xr.Dataset, rows: list[tuple[str, Array, Array]]
) -> None:
    labels, k90, is_bound = (np.array(column) for column in zip(*rows, strict=True))
    ax.set_title(page.add_panel_letter("k90 at the last layer"))
    matrices.draw_matrix(
        ax,
        k90,
        np.log2(k90.clip(1)) / np.log2(2 * last_layer["rank"].values[-1]),
        labels.tolist(),
        last_layer["parameter"].values.tolist(),
        lambda row, column: f"{'>' if is_bound[row, column] else ''}{k90[row, column]:g}",
    )
    for tick_label in ax.get_yticklabels():
        if tick_label.get_text() == "random weights":
            tick_label.set_color(style.MUTED)


def _set_rank_ticks(axis: Axis, ranks: Array) -> None:
    set_plain_ticks(axis, log=True)
    axis.set_ticks(ranks[:: 1 + len(ranks) // 5])
