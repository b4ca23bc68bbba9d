"""The figure of `compare_seeds`."""

import xarray as xr

from dynaprobe.plotting.page import Page
from dynaprobe.plotting.rows import Mark, Panel, draw_parameter_rows

PANEL_TEXTS = {
    "accessibility": ("Probe", "Accessibility"),
    "response": ("Response", "Normalized response"),
    "state_matched_response": ("Same state", "State-matched response"),
    "deployed_gain": ("Edit", "Deployed gain"),
}


def draw_seeds(page: Page, result: xr.Dataset) -> None:
    first_seed, *other_seeds = result["seed"].values.tolist()
    table, panels = result.sel(seed=first_seed, drop=True), []
    # Without any of these scores, the lookup of the first one raises the KeyError that `plot_result` reports.
    for name in [name for name in PANEL_TEXTS if name in result] or PANEL_TEXTS:
        others = {f"{name}_seed{seed}": result[name].sel(seed=seed, drop=True) for seed in other_seeds}
        table = table.assign(others)
        marks = [Mark(name), *(Mark(other, marker="tick") for other in others)]
        panels.append(Panel(*PANEL_TEXTS[name], marks, guides=(1,) if name == "accessibility" else (0, 1)))
    page.add_note(
        f"A point and its line are the estimate and the 95% bootstrap interval at seed {first_seed}. Black ticks are "
        f"the estimates at the other seeds ({', '.join(map(str, other_seeds))}), "
        "with new series and refitted probes and edits."
    )
    draw_parameter_rows(page, table, *panels)
