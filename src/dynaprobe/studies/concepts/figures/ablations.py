"""Forecast error by number of concepts, residual penalty and number of sub-windows, and under each intervention."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from dynaprobe.plotting import style
from dynaprobe.plotting.page import Page
from dynaprobe.studies.concepts.figures.errors import CONCEPT_STYLES, LABELS, get_study_setting

# Title, axis label, and the variable along that axis.
PANELS = {
    "concept count": ("Concepts", "Sub-window concepts", "subwindow_concepts"),
    "alpha": ("Residual penalty", "α", "value"),
    "sub-windows": ("Sub-windows", "Sub-windows in the horizon", "value"),
}


def draw_concept_ablations(page: Page, table: xr.Dataset) -> None:
    names = [name for name in PANELS if name in table["ablation"].values]
    runs = {name: table.isel(run=table["ablation"].values == name).sortby("value") for name in names}
    subfigures = page.add_subfigures(1.9, *[1.7] * ("alpha" in runs))
    for ax, (name, ablation) in zip(
        subfigures[0].subplots(1, len(names), squeeze=False)[0], runs.items(), strict=True
    ):
        title, label, x_variable = PANELS[name]
        x = np.arange(ablation.sizes["run"])
        if name == "alpha":
            ax.plot(
                x,
                ablation["concepts_only_mae"],
                linewidth=0.9,
                **CONCEPT_STYLES["concepts-only"].get_marker_properties(),
            )
            ax.plot(x, ablation["mae"], linewidth=0.9, **CONCEPT_STYLES["concepts"].get_marker_properties())
        else:
            ax.plot(
                x, ablation["mae"], linewidth=0.9, **CONCEPT_STYLES["concepts-only"].get_marker_properties()
            )
        ax.set_title(page.add_panel_letter(title))
        ax.set(xlabel=label, ylabel="MAE", ylim=(0, 1.15 * float(ablation["concepts_only_mae"].max()) or 1))
        ax.set_xticks(x, [f"{value:g}" for value in ablation[x_variable].values])
    if "alpha" in runs:
        _draw_interventions(
            page, subfigures[1].subplots(1, runs["alpha"].sizes["run"], sharey=True), runs["alpha"]
        )
    page.legend = [
        (LABELS[name], method_style.get_marker_properties()) for name, method_style in CONCEPT_STYLES.items()
    ]
    page.add_note(
        f"{table.attrs['station']}, future covariates known, one seed, "
        f"{get_study_setting(table, 'split', 'test')} split; "
        f"design: {get_study_setting(table, 'design', 'ours')}."
    )
    varied = {"concept count": "concepts", "sub-windows": "sub-windows"}
    if varied_names := [varied[name] for name in names if name in varied]:
        page.add_note(
            f"Where the number of {' or of '.join(varied_names)} is varied, there is no residual channel."
        )


def _draw_interventions(page: Page, axes: Axes | np.ndarray, runs: xr.Dataset) -> None:
    labels = ["As predicted", *map(style.capitalize_first, runs["intervention"].values)]
    for index, ax in enumerate(np.ravel(axes)):  # type: ignore[arg-type]
        run = runs.isel(run=index)
        errors = [float(run["mae"]), *run["intervened_mae"].values]
        bars = ax.barh(
            labels, errors, 0.7, color=[CONCEPT_STYLES["concepts"].color] + [style.RULE] * (len(labels) - 1)
        )
        ax.bar_label(bars, fmt="%.4g", padding=2)
        ax.set_title(page.add_panel_letter(f"Interventions, α = {float(run['value']):g}"))
        ax.set(
            xlabel="MAE", xlim=(0, 1.25 * float(runs["intervened_mae"].max())), ylim=(len(labels) - 0.5, -0.5)
        )
