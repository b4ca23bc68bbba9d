"""The figure of a backtest: each model's accuracy, its error by horizon step, and the coverage of its intervals."""

import numpy as np
import xarray as xr

from dynaprobe.plotting.curves import draw_curves
from dynaprobe.plotting.page import Page
from dynaprobe.plotting.panels import INTERVAL_NOTE
from dynaprobe.plotting.rows import Mark, Panel, Row, compute_rows_height, draw_rows
from dynaprobe.plotting.scales import UNBOUNDED, set_plain_ticks
from dynaprobe.plotting.style import RULE

METRIC_LABELS = {
    "mase": "Mean absolute scaled error",
    "sql": "Scaled quantile loss",
    "wql": "Weighted quantile loss",
}


def draw_backtest(page: Page, result: xr.Dataset) -> None:
    page.add_note(INTERVAL_NOTE)
    top, bottom = page.add_subfigures(compute_rows_height(1, result), 2.2)
    panels = [
        Panel(name.upper(), label, [Mark(name, marker="bar")], (0,), UNBOUNDED)
        for name, label in METRIC_LABELS.items()
    ]
    metrics = result[[name for name, values in result.items() if values.dims == ("model",)]]
    draw_rows(
        page, top, metrics.expand_dims("row", axis=1), [Row("All windows", "lower is better", "")], panels
    )

    error_ax, coverage_ax = bottom.subplots(1, 2)
    draw_curves(page, error_ax, result, str(result["horizon_mase"].dims[1]), "horizon_mase")
    error_ax.set(title=page.add_panel_letter("Error by step"), xlabel="Horizon step", ylabel="MASE")
    set_plain_ticks(error_ax.xaxis)
    coverage_ax.plot(diagonal := np.array([0, 1]), diagonal, color=RULE, linewidth=0.8)
    draw_curves(page, coverage_ax, result, "interval_level", "coverage", whiskers=True)
    coverage_ax.set(
        title=page.add_panel_letter("Calibration"), xlabel="Nominal coverage", ylabel="Observed coverage"
    )
