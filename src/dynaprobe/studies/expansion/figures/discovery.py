"""The figure `expansion/discovery`: the proposed directions when the true concept and the shortcut are hidden."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from dynaprobe.plotting import style
from dynaprobe.plotting.page import Page
from dynaprobe.studies.expansion.figures.panels import BLUE, GREEN, RED, format_task_title

ACCEPTED_STYLE, REJECTED_STYLE = (
    style.SeriesStyle(GREEN, "o").get_marker_properties(),
    style.NEUTRAL.get_marker_properties(hollow=True),
)


def draw_expansion_discovery(page: Page, table: xr.Dataset) -> None:
    hidden, count = table.sel(vocabulary="hidden"), table.sizes["task"]
    (subfigure,) = page.add_subfigures(1.45 * count)
    for index, (scatter, *examples) in enumerate(subfigure.subplots(count, 3, squeeze=False)):
        task = hidden.isel(task=index)
        for properties, mask in (
            (ACCEPTED_STYLE, task["offered"].values),
            (REJECTED_STYLE, ~task["offered"].values),
        ):
            scatter.plot(
                task["shortcut_correlation"][mask],
                task["hidden_correlation"][mask],
                linestyle="",
                **properties,
            )
        scatter.set(
            xlim=(-0.05, 1.05), ylim=(-0.05, 1.05), xticks=(0, 0.5, 1), ylabel="With the true concept"
        )
        scatter.set_title(page.add_panel_letter(format_task_title(task)))
        rankings = task["usefulness"] + task["offered"], task["shortcut_correlation"]
        for ax, ranking in zip(examples, rankings, strict=True):
            _draw_examples(ax, task.isel(direction=int(np.argmax(ranking.values))))
    scatter.set_xlabel("Correlation with the shortcut")
    for ax, label in zip(
        examples, ("The most useful direction", "The direction nearest the shortcut"), strict=True
    ):
        ax.set_xlabel(label)
    page.legend += [
        (name, properties | {"linestyle": ""})
        for name, properties in (("Accepted", ACCEPTED_STYLE), ("Rejected", REJECTED_STYLE))
    ]
    page.legend += [("Top windows", {"color": RED}), ("Bottom windows", {"color": BLUE})]
    page.add_note(
        f"Encoder: {table.attrs['encoder']}. Each point is a direction. Windows are centered, and share a scale."
    )


def _draw_examples(ax: Axes, direction: xr.Dataset) -> None:
    windows = direction["examples"].values
    windows = (windows - windows.mean(axis=2, keepdims=True)) / (np.ptp(windows, axis=2).max() or 1)
    steps = windows.shape[2]
    for row, color in enumerate((RED, BLUE)):
        for index, window in enumerate(windows[row]):
            ax.plot(np.arange(steps) + 1.2 * steps * index, window - 1.1 * row, color=color, linewidth=0.6)
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(False)
    answer = "Accepted" if direction["offered"] else "Rejected"
    ax.set_title(
        f"{answer}\n{style.wrap_text(direction['pattern'].item(), 2.1, 1)}",
        fontsize=style.FONT_SIZE,
        weight="normal",
    )
