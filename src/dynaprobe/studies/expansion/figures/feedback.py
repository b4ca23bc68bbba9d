"""The figure `expansion/feedback`: what each head gains when an accepted direction becomes a concept."""

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.studies.expansion.figures.panels import (
    INTERVAL_NOTE,
    add_dot_legend,
    draw_dots,
    format_task_title,
    set_task_labels,
)
from dynaprobe.studies.expansion.names import ADDED_CONCEPTS


def draw_expansion_feedback(page: Page, table: xr.Dataset) -> None:
    titles = [format_task_title(table.isel(task=row)) for row in range(table.sizes["task"])]
    has_direction = table["accepted_count"].values > 0
    # Tasks without an accepted direction are named in a note, unless there are no others to draw.
    shown = table.isel(task=has_direction) if has_direction.any() else table
    subfigures = page.add_subfigures(*[0.6 + 0.22 * shown.sizes["task"]] * table.sizes["recipe"])
    for subfigure, recipe in zip(subfigures, table["recipe"].values, strict=True):
        axes = subfigure.subplots(1, table.sizes["head"])
        for ax, head in zip(axes, table["head"].values, strict=True):
            subset = shown.sel(recipe=recipe, head=head)
            draw_dots(
                ax,
                {name: subset.sel(added_concept=name) for name in ADDED_CONCEPTS[1:]},
                "worst_gain",
                zero=True,
            )
            ax.set_title(page.add_panel_letter(f"{head}, recipe {recipe}"))
            ax.set_xlabel("Gain in the worst environment")
        set_task_labels(axes[0], shown)
    # A common scale keeps a negligible gain from looking as large as a real one.
    limits = [limit for ax in page.figure.axes for limit in ax.get_xlim()]
    for ax in page.figure.axes:
        ax.set_xlim(min(limits), max(limits))
    add_dot_legend(page, ADDED_CONCEPTS[1:])
    page.add_note(f"Encoder: {table.attrs['encoder']}. {INTERVAL_NOTE} The loop did not read these units.")
    if skipped := [title for title, is_shown in zip(titles, has_direction, strict=True) if not is_shown]:
        page.add_note(f"The loop accepts no direction in these tasks: {', '.join(skipped)}.")
