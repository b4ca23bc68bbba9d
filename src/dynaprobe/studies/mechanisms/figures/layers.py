"""The figures of one probe, and of the probes and erasures of every layer."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from dynaprobe.plotting import style
from dynaprobe.plotting.curves import DASHED, set_subtitle, set_y_scale
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import INTERVAL_NOTE, RAW_FEATURES_LABEL, build_probe_panel
from dynaprobe.plotting.results import draw_result_rows
from dynaprobe.plotting.scales import stack_interval
from dynaprobe.studies.mechanisms.figures.models import add_model_subfigures

MODEL_INCHES = 2.15
MAX_LAYER_LABELS = 12
MAIN: style.LineProperties = {
    "color": style.COLORS[0],
    "marker": "o",
    "markersize": 2.5,
    "linewidth": 1.0,
    "zorder": 4,
}
FIRST_CONTROL: style.LineProperties = {
    "color": style.COLORS[1],
    "linestyle": DASHED,
    "linewidth": 0.9,
    "zorder": 3,
}
SECOND_CONTROL: style.LineProperties = {
    "color": style.COLORS[3],
    "linestyle": ":",
    "linewidth": 1.1,
    "zorder": 3,
}
REFERENCE: style.LineProperties = {"color": style.INK, "linewidth": 0.8, "zorder": 2}


class LayerPanel(NamedTuple):
    """A panel with the line properties of each variable that it shows, and the values that its y axis includes."""

    title: str
    curves: Mapping[str, style.LineProperties]
    guides: Sequence[float] = (0, 1)


def draw_probe(page: Page, result: xr.Dataset) -> None:
    title = f"Probe of {result.attrs['site']}"
    if "accuracy" in result:
        panel = build_probe_panel(title, "Balanced test accuracy", "accuracy")
        draw_result_rows(page, result.expand_dims("row"), ["Class"], panel)
    else:
        labels = list(map(style.capitalize_first, result["parameter_name"].values))
        draw_result_rows(page, result, labels, build_probe_panel(title, "Test correlation", "probe_r"))


def draw_layer_probes(page: Page, table: xr.Dataset) -> None:
    correlations = {"probe_r": MAIN, "probe_r_random": FIRST_CONTROL, "probe_r_raw": SECOND_CONTROL}
    panels = [
        LayerPanel("Test correlation of the probe", correlations, (1,)),
        LayerPanel("Fraction of the parameter's change that the probe reads", {"probe_gain": MAIN}),
        LayerPanel("Gain of a linear forecast", {"readout_gain": MAIN, "gain": REFERENCE}),
    ]
    _draw_panels(page, table, panels)
    page.legend = [
        ("Pretrained", MAIN),
        ("Random weights", FIRST_CONTROL),
        (RAW_FEATURES_LABEL, SECOND_CONTROL),
        ("The model's own forecast", REFERENCE),
    ]


def draw_erasure(page: Page, table: xr.Dataset) -> None:
    controls = {"_equal_rank": FIRST_CONTROL, "_equal_variance": SECOND_CONTROL}
    losses, gains = (
        {name + suffix: properties for suffix, properties in controls.items()}
        for name in ("response_loss", "gain")
    )
    variances = {"removed_variance": MAIN, "removed_variance_equal_rank": FIRST_CONTROL}
    panels = [
        LayerPanel("Fraction of the forecast change that is lost", {"response_loss": MAIN} | losses, (0,)),
        LayerPanel("Gain", {"gain_erased": MAIN, "gain": REFERENCE} | gains),
        LayerPanel("Fraction of the variance that is removed", variances, (0,)),
        LayerPanel("Correlation of a new probe after erasure", {"probe_r_erased": MAIN}),
    ]
    _draw_panels(page, table, panels)
    page.add_reason_notes(table, "response_loss")
    page.legend = [
        (f"{table.attrs['parameter']} erased", MAIN),
        ("Random, same rank", FIRST_CONTROL),
        ("Random, same variance", SECOND_CONTROL),
        ("No erasure", REFERENCE),
    ]


def _draw_panels(page: Page, table: xr.Dataset, panels: Sequence[LayerPanel]) -> None:
    """Draw one row of `panels` per model. A panel has the same y limits in every row."""
    for subfigure, result in add_model_subfigures(page, table, lambda _: MODEL_INCHES):
        for ax, panel in zip(subfigure.subplots(1, len(panels)), panels, strict=True):
            set_subtitle(ax, panel.title, style.WIDTH / len(panels) - 0.3)
            _draw_curves(ax, result, panel.curves)
            set_y_scale([ax], table, *panel.curves, guides=panel.guides)
    page.add_note(INTERVAL_NOTE)
    page.add_reason_notes(table, "gain", "Gain")


def _draw_curves(ax: Axes, result: xr.Dataset, curves: Mapping[str, style.LineProperties]) -> None:
    positions = np.arange(result.sizes["layer"])
    for name, properties in curves.items():
        estimate, low, high = stack_interval(result, name).reshape(3, -1) + np.zeros(len(positions))
        ax.fill_between(positions, low, high, color=properties["color"], alpha=0.15, linewidth=0)
        ax.plot(positions, estimate, **properties)
    # The last layer always has a label.
    ticks = positions[:: -math.ceil(len(positions) / MAX_LAYER_LABELS)][::-1]
    ax.set_xticks(ticks, result["layer"].values[ticks], rotation=90)
