"""Typical and worst windows of a backtest, with the values that a plot of them needs."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from dynaprobe.analysis.backtest.windows import Windows
from dynaprobe.core.arrays import Array
from dynaprobe.core.store import build_dataset
from dynaprobe.series.panel import Panel

EXAMPLES_PER_KIND = 3


def select_examples(errors: Array, series: Array) -> dict[int, str]:
    """Return the indices of the windows nearest the median of `errors` and of the worst ones, each with its kind.

    The worst ones come from the third with the largest errors, and the typical ones from the others.

    Args:
        errors: Shape (window,). A window with NaN is never selected.
        series: Shape (window,). The windows of one kind come from different series, where there are enough.
    """
    candidates = np.flatnonzero(~np.isnan(errors))
    if not len(candidates):
        return {}

    count = min(EXAMPLES_PER_KIND, max(1, len(candidates) // 3))

    def select_first(ordered: Array) -> list[int]:
        first_of_series = np.sort(np.unique(series[ordered], return_index=True)[1])
        return [
            int(index)
            for index in (ordered[first_of_series] if len(first_of_series) >= count else ordered)[:count]
        ]

    descending = candidates[np.argsort(-errors[candidates], kind="stable")]
    top_third, remainder = np.split(descending, [(len(descending) + 1) // 3])
    distances = np.abs(errors[remainder] - np.median(errors[candidates]))
    typical, worst = select_first(remainder[np.argsort(distances, kind="stable")]), select_first(top_third)
    return dict.fromkeys(typical, "typical") | dict.fromkeys(worst, "worst")


def describe_examples(panel: Panel, plan: xr.Dataset, windows: Windows, kinds: Sequence[str]) -> xr.Dataset:
    """Return the series, the times and the actual values of `windows`, from a short history through the horizon."""
    horizon = plan.attrs["horizon"]
    history_length = min(plan.attrs["context"], max(4 * horizon, 3 * plan.attrs["season"]))
    steps = np.arange(-history_length, horizon)
    rows = windows.cutoff_row[:, None] + steps
    time_indices = rows + (panel.starts - panel.offsets[:-1])[windows.panel_series, None]
    times = xr.DataArray(panel.axis.clock[np.maximum(time_indices, 0)]).where(
        rows >= windows.first_row[:, None]
    )
    dimensions = ("example", "example_step")
    variables = {
        "example_kind": ("example", np.array(kinds, str), "whether the window is typical or among the worst"),
        "example_series": (
            "example",
            plan["series"].values[windows.series].astype(str),
            "series of the window",
        ),
        "example_time": (dimensions, times.values, "time on the source's clock"),
        "example_actual": (dimensions, windows.gather_targets(panel, steps), "actual value"),
    }
    return build_dataset(
        variables, {"example_step": ("example_step", steps + 1, "steps since the end of the history")}
    )
