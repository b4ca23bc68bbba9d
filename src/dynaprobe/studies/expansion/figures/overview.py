"""The figure `expansion`: mean against worst-environment utility of every head, and the verdict."""

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.studies.expansion.figures.panels import (
    compute_verdict_height,
    draw_pareto,
    draw_verdict,
    select_first_recipe,
)


def draw_expansion_overview(page: Page, table: xr.Dataset) -> None:
    first = select_first_recipe(page, table)
    above, below = page.add_subfigures(1.85 * -(-table.sizes["task"] // 3), compute_verdict_height(table))
    draw_pareto(page, above, first)
    draw_verdict(page, below, first)
    page.add_note(
        "f is the frozen state, c the concepts and r the residual. Blue heads are the matched controls."
    )
