"""Two forecasts beside the concepts that move them most, sweeps of single concepts, and each concept's AUROC."""

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes

from dynaprobe.core.arrays import create_random_stream
from dynaprobe.plotting import style
from dynaprobe.plotting.page import Page
from dynaprobe.studies.concepts.figures.errors import CONCEPT_STYLES, LABELS, get_study_setting

DISPLAYED_CONCEPT_COUNTS = {"lookback": 3, "subwindow": 5, "global": 3}
SCOPE_LABELS = {"lookback": "look-back", "subwindow": "sub-window", "global": "global"}


def draw_concept_explanation(page: Page, table: xr.Dataset) -> None:
    examples = [table.sel(example=name) for name in table["example"].values]
    top, middle, bottom = page.add_subfigures(3.3, 1.45 * table.sizes["swept"], 1.5)
    for (upper, lower), example in zip(top.subplots(2, len(examples), sharex="col").T, examples, strict=True):
        upper.set_title(page.add_panel_letter(f"From {str(example['start'].values)[:16].replace('T', ' ')}"))
        _draw_forecast(upper, example)
        _draw_activations(lower, example)
    rows = middle.subplots(table.sizes["swept"], len(examples), squeeze=False)
    for axes, name in zip(rows, table["swept"].values, strict=True):
        for ax, example in zip(axes, examples, strict=True):
            ax.set_title(page.add_panel_letter(f"Setting {style.wrap_text(name, 2, lines=1)}"))
            _draw_sweep(ax, example["sweep"].sel(swept=name), table.attrs["target"])
    ax = bottom.subplots()
    ax.set_title(page.add_panel_letter("How well each concept is recognized"))
    _draw_aurocs(ax, table)
    page.legend = [
        ("Observed", {"color": style.INK}),
        *((LABELS[method], {"color": method_style.color}) for method, method_style in CONCEPT_STYLES.items()),
    ]
    page.add_note(
        f"{table.attrs['station']}, future covariates known, one seed, "
        f"{get_study_setting(table, 'split', 'test')} split. "
        "The two windows lie at the 10% and 90% "
        "quantiles of the target's mean. Under each are the concepts with the largest effects: white is an "
        "activation of 0, and dark blue 1."
    )
    page.add_note(
        "A sweep sets one concept in every sub-window, from 0 (yellow) to 1 (purple), and holds the others."
    )


def _draw_forecast(ax: Axes, example: xr.Dataset) -> None:
    ax.plot(example["lead"], example["truth"], color=style.INK, linewidth=0.8)
    for name, method_style in zip(
        ("concepts_only", "forecast"), reversed(CONCEPT_STYLES.values()), strict=True
    ):
        ax.plot(example["lead"], example[name], color=method_style.color, linewidth=0.9)
    ax.set_ylabel(style.wrap_text(example.attrs["target"], 1.3))


def _draw_activations(ax: Axes, example: xr.Dataset) -> None:
    ranked = example.sortby(-abs(example["effect"]).mean("lead"))
    rows = [
        row
        for scope, count in DISPLAYED_CONCEPT_COUNTS.items()
        for row in np.flatnonzero(ranked["scope"] == scope)[:count]
    ]
    displayed = ranked.isel(concept=rows)
    extent = (0.5, example.sizes["lead"] + 0.5, len(rows) - 0.5, -0.5)
    ax.imshow(
        displayed["activation"],
        "Blues",
        vmin=0,
        vmax=1,
        aspect="auto",
        extent=extent,
        interpolation="nearest",
    )
    ax.set_yticks(
        range(len(rows)), [style.wrap_text(name, 1.5, lines=1) for name in displayed["concept"].values]
    )
    for scope in dict.fromkeys(displayed["scope"].values):
        scope_rows = np.flatnonzero(displayed["scope"] == scope)
        ax.axhline(scope_rows[-1] + 0.5, color="white", linewidth=2)
        transform = ax.get_yaxis_transform()
        ax.text(
            1.02, scope_rows.mean(), SCOPE_LABELS[scope], color=style.MUTED, va="center", transform=transform
        )
    ax.set_xlabel("Steps ahead")


def _draw_sweep(ax: Axes, sweep: xr.DataArray, target: str) -> None:
    for level in sweep["level"].values:
        ax.plot(
            sweep["lead"], sweep.sel(level=level), color=colormaps["viridis_r"](0.05 + 0.95 * level), lw=0.8
        )
    ax.set(xlabel="Steps ahead", ylabel=style.wrap_text(target, 1))


def _draw_aurocs(ax: Axes, table: xr.Dataset) -> None:
    groups = {kind: aurocs.dropna("concept") for kind, aurocs in table["auroc"].groupby("kind")}
    groups = {kind: aurocs for kind, aurocs in groups.items() if aurocs.size}
    for y, aurocs in enumerate(groups.values()):
        jitter = create_random_stream(0, "jitter").uniform(-0.25, 0.25, aurocs.size)
        ax.plot(
            aurocs, y + jitter, linestyle="", alpha=0.6, **CONCEPT_STYLES["concepts"].get_marker_properties()
        )
    ax.set_yticks(
        range(len(groups)), [f"{kind} (mean {float(aurocs.mean()):.2f})" for kind, aurocs in groups.items()]
    )
    ax.set_xlabel("AUROC of the activation against the rule")
