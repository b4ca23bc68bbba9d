"""The figure of `ConceptModel.explain`."""

import xarray as xr

from dynaprobe.plotting import style
from dynaprobe.plotting.page import Page

MAX_CONCEPT_COUNT = 20


def draw_concept_effects(page: Page, result: xr.Dataset) -> None:
    largest = result.isel(row=slice(MAX_CONCEPT_COUNT))
    (subfigure,) = page.add_subfigures(0.7 + 0.16 * largest.sizes["row"])
    ax, effects = subfigure.subplots(), largest["effect"].values
    colors = [style.COLORS[int(effect > 0)] for effect in effects]
    labels = [style.wrap_text(name, 2.5, lines=1) for name in largest["row"].values]
    ax.barh(range(len(effects)), effects, color=colors, tick_label=labels)
    ax.axvline(0, color=style.MUTED, linewidth=0.6)
    ax.invert_yaxis()
    ax.set(
        title="Concepts that move the forecast most",
        xlabel="Mean effect where the concept holds, in the target's units",
    )
    if notes := result.attrs.get("notes"):
        page.add_note(notes)
