"""The figure `expansion/encoders`: the expanded head's worst-environment advantage and verdict by encoder."""

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.studies.expansion.figures.panels import (
    INTERVAL_NOTE,
    add_dot_legend,
    compute_verdict_height,
    draw_dots,
    draw_verdict,
    set_task_labels,
)
from dynaprobe.studies.expansion.names import EXPANDED, PLAIN, RANDOM, WHITENED


def draw_encoder_comparison(page: Page, table: xr.Dataset) -> None:
    first, count = table.isel(recipe=0), table.sizes["task"]
    encoders = {name: first.sel(encoder=name) for name in table["encoder"].values.tolist()}
    above, *below = page.add_subfigures(0.7 + 0.22 * count, *[compute_verdict_height(table)] * len(encoders))
    axes = above.subplots(1, 4)
    for ax, head in zip(axes, (PLAIN, "[f;c]", WHITENED, RANDOM), strict=True):
        draw_dots(
            ax,
            {name: subset.sel(head=head) for name, subset in encoders.items()},
            "worst_advantage",
            zero=True,
        )
        ax.set_title(page.add_panel_letter(head))
        ax.set_xlabel(f"{EXPANDED} less this head")
    set_task_labels(axes[0], first)
    add_dot_legend(page, encoders)
    for subfigure, (name, subset) in zip(below, encoders.items(), strict=True):
        draw_verdict(page, subfigure, subset, f"Verdict with {name}")
    page.add_note(f"Recipe: {first['recipe'].item()}. {table.sizes['seed']} seeds. {INTERVAL_NOTE}")
