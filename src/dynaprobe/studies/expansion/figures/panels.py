"""Plot elements of the expansion figures: head styles, Pareto panels, interval plots and the verdict table."""

from collections.abc import Iterable, Mapping

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from dynaprobe.plotting import style
from dynaprobe.plotting.intervals import compute_dodged_positions, draw_cross_intervals, draw_intervals
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.scales import UNBOUNDED, compute_axis_limits, set_plain_ticks, stack_interval
from dynaprobe.studies.expansion.names import CONTROLS, EXPANDED, PLAIN

BLUE, RED, _, GREEN = style.COLORS[:4]
ANSWER_COLORS = {"yes": "#c7ebdc", "no": "#fad4c4", "unclear": "#fde9b8"}
CRITERIA = ("1 worst\ncase", "2 mean\nkept", "3 beats\ncontrols", "4 survives\nswap", "5 stable\nconcepts")
CRITERIA_LABELS = (*CRITERIA, "6 stable\nresidual", "7 cheaper\nthan tuning")
INTERVAL_NOTE = "Lines are 95% intervals over seeds and test units."


def build_head_styles(table: xr.Dataset) -> dict[str, style.LineProperties]:
    """Return each head's marker properties. Heads with a residual are red, and controls are blue."""
    styles = {
        PLAIN: style.SeriesStyle(style.INK, "o").get_marker_properties() | {"zorder": 6},
        "[c]": style.SeriesStyle(GREEN, "s").get_marker_properties(),
    }
    styles[EXPANDED] = style.SeriesStyle(RED, "*").get_marker_properties() | {"markersize": 8, "zorder": 5}
    residual_heads = [head for head in table["head"].values if head not in (*styles, *CONTROLS)]
    styles |= {
        head: style.SeriesStyle(RED, marker).get_marker_properties(hollow=True)
        for head, marker in zip(residual_heads, "osD^v", strict=True)
    }
    styles |= {
        head: style.SeriesStyle(BLUE, marker).get_marker_properties()
        for head, marker in zip(CONTROLS, "osD^vP", strict=True)
    }
    return {head: styles[head] | {"linestyle": ""} for head in table["head"].values.tolist()}


def select_first_recipe(page: Page, table: xr.Dataset) -> xr.Dataset:
    """Return the results of the first recipe, and add a note that names the encoder and the recipe."""
    page.add_note(
        f"Encoder: {table.attrs['encoder']}. Recipe: {table['recipe'].values[0]}. "
        f"{table.sizes['seed']} seeds. {INTERVAL_NOTE}"
    )
    return table.isel(recipe=0)


def format_task_title(subset: xr.Dataset) -> str:
    return style.capitalize_first(subset["task"].item().replace("-", " ").replace(" id", " ID"))


def draw_pareto(page: Page, subfigure: SubFigure, table: xr.Dataset) -> None:
    """Draw mean against worst utility, with one panel per task. `table` holds one recipe."""
    styles, count = build_head_styles(table), table.sizes["task"]
    columns = min(3, count)
    axes = subfigure.subplots(-(-count // columns), columns, squeeze=False).ravel()
    for ax in axes[count:]:
        ax.remove()
    for index, ax in enumerate(axes[:count]):
        subset = table.isel(task=index)
        mean, worst = stack_interval(subset, "mean_utility"), stack_interval(subset, "worst_utility")
        draw_cross_intervals(ax, mean, worst, style.RULE)
        order = np.lexsort((-worst[0], -mean[0]))
        front = order[worst[0, order] >= np.maximum.accumulate(worst[0, order])]
        ax.plot(mean[0, front], worst[0, front], color=style.INK, linewidth=0.6, linestyle="--")
        for x, y, properties in zip(mean[0], worst[0], styles.values(), strict=True):
            ax.plot(x, y, **properties)
        ax.set(
            xlim=_compute_axis_limits(mean[0]),
            ylim=_compute_axis_limits(worst[0]),
            xlabel=f"Mean {subset['score_name'].item()}",
        )
        ax.set_ylabel("Worst environment" if index % columns == 0 else "")
        ax.set_title(page.add_panel_letter(format_task_title(subset)))
        set_plain_ticks(ax.xaxis, max_ticks=4)
        set_plain_ticks(ax.yaxis, max_ticks=4)
    page.legend += list(styles.items())
    page.add_note("A dashed line joins the heads that no other beats on both axes, where there are several.")


def draw_verdict(page: Page, subfigure: SubFigure, table: xr.Dataset, title: str = "Verdict") -> None:
    """Draw the answers and the conclusion, with one row per task. `table` holds one recipe."""
    ax, count = subfigure.subplots(), table.sizes["task"]
    by_regime = (table["answer"].isel(criterion=0) == "yes") & (
        table["worst_advantage_low"].sel(head=PLAIN) <= 0
    )
    for row in range(count):
        subset = table.isel(task=row)
        for column, answer in enumerate(subset["answer"].values):
            ax.barh(row, 0.95, 0.88, column - 0.475, color=ANSWER_COLORS.get(answer, style.SHADE))
            star = "*" if column == 0 and by_regime[row] else ""
            ax.text(column, row, answer.replace("not measured", "–") + star, ha="center", va="center")
        ax.text(6.6, row, style.wrap_text(subset["conclusion"].item(), 2.1), va="center", linespacing=0.95)
    ax.set(xlim=(-0.5, 10.4), ylim=(count - 0.5, -0.5))
    ax.set_xticks(range(len(CRITERIA_LABELS)), CRITERIA_LABELS)
    set_task_labels(ax, table)
    ax.tick_params(length=0)
    ax.spines[:].set_visible(False)
    ax.set_title(page.add_panel_letter(title))
    if by_regime.any():
        page.add_note("A star: the clear gain is in the worst regime, not the worst environment.")
    if (table["answer"] == "not measured").any():
        page.add_note(
            "A dash: not measured. Criterion 4 needs a known shortcut, and criterion 7 a fine-tuned model."
        )


def compute_verdict_height(table: xr.Dataset) -> float:
    return 0.55 + 0.24 * table.sizes["task"]


def draw_dots(ax: Axes, series: Mapping[str, xr.Dataset], variable: str, *, zero: bool = False) -> None:
    """Draw `variable` with its interval, with one row per head or task and one marker per item of `series`."""
    values = [stack_interval(subset, variable) for subset in series.values()]
    rows = np.arange(values[0].shape[1])
    for index, (label, interval) in enumerate(zip(series, values, strict=True)):
        y = compute_dodged_positions(len(rows), index, len(values), 0.6 / len(values))
        marker = _get_dot_properties(index) | {"markersize": 2.8, "label": label}
        draw_intervals(ax, y, interval, marker, line_width=0.5)
    for row in rows[::2]:
        ax.axhspan(row - 0.5, row + 0.5, color=style.SHADE, linewidth=0, zorder=0)
    if zero:
        ax.axvline(0, color=style.MUTED, linewidth=0.6, zorder=0.5)
    ax.set(xlim=compute_axis_limits(values, [0] * zero, UNBOUNDED), ylim=(len(rows) - 0.5, -0.5), yticks=[])
    ax.spines["left"].set_visible(False)
    set_plain_ticks(ax.xaxis, max_ticks=4)


def add_dot_legend(page: Page, labels: Iterable[str]) -> None:
    """Add the markers that `draw_dots` gives to the series `labels` to the page's legend."""
    page.legend += [
        (label, _get_dot_properties(index) | {"linestyle": ""}) for index, label in enumerate(labels)
    ]


def set_task_labels(ax: Axes, table: xr.Dataset) -> None:
    """Label each row of `ax` with its task."""
    rows = range(table.sizes["task"])
    ax.set_yticks(rows, [format_task_title(table.isel(task=row)) for row in rows])
    ax.tick_params(axis="y", length=0)


def draw_stage(page: Page, table: xr.Dataset) -> None:
    """Draw each task's heads by environment, by recipe and relative to the expanded head, then the verdict."""
    first, count = select_first_recipe(page, table), table.sizes["task"]
    *subfigures, last = page.add_subfigures(*[2.5] * count, compute_verdict_height(table))
    for index, subfigure in enumerate(subfigures):
        subset, axes = table.isel(task=index), subfigure.subplots(1, 4, width_ratios=(1.3, 1.1, 1, 0.8))
        first_recipe = subset.isel(recipe=0)
        environments = subset["environment"].values[subset["test_windows"].notnull().values]
        draw_dots(
            axes[0], {name: first_recipe.sel(environment=name) for name in environments}, "environment_score"
        )
        draw_dots(
            axes[1], {name: subset.sel(recipe=name) for name in subset["recipe"].values}, "worst_utility"
        )
        draw_dots(axes[2], {"": first_recipe}, "worst_advantage", zero=True)
        draw_dots(axes[3], {"": first_recipe}, "rare_recall")
        labels = (
            style.capitalize_first(subset["score_name"].item()),
            "Worst environment",
            f"{EXPANDED} less this head,\nworst environment",
            "Recall of the\nrare regime",
        )
        for ax, label in zip(axes, labels, strict=True):
            ax.set_xlabel(label)
        for ax in axes[:2]:
            drop = -0.24
            ax.legend(
                loc="upper center", bbox_to_anchor=(0.5, drop), ncols=2, columnspacing=0.4, handlelength=0.8
            ).set_in_layout(False)
            ax.set_xlabel(ax.get_xlabel() + "\n" * 4)
        axes[0].set_yticks(range(subset.sizes["head"]), subset["head"].values)
        axes[0].tick_params(axis="y", length=0)
        axes[0].set_title(page.add_panel_letter(format_task_title(subset)))
    draw_verdict(page, last, first)
    page.add_note("The rare regime's intervals are over seeds alone.")


def _get_dot_properties(index: int) -> style.LineProperties:
    color, marker = style.COLORS[index % len(style.COLORS)], style.MARKERS[index % len(style.MARKERS)]
    return style.SeriesStyle(color, marker).get_marker_properties()


def _compute_axis_limits(estimates: np.ndarray) -> tuple[float, float]:
    """Return axis limits that fit the point estimates. Intervals may extend beyond them."""
    margin = 0.12 * np.ptp(estimates) + 0.004
    return estimates.min() - margin, estimates.max() + margin
