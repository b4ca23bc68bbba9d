"""The windows of a backtest plan, as indices into its panel."""

from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.series.panel import Panel


@dataclass(frozen=True, repr=False)
class Windows:
    """Backtest windows. Each array has shape (window,), and a row is an index into the panel's value arrays.

    Attributes:
        series: The index of the window's series in the plan, where each target column is a series of its own.
        panel_series: The index of that series in the panel.
        target: The index of its target column.
        first_row: The row of its first observed value.
        cutoff_row: The first row that is forecast.
        position: The cutoff in steps, on a clock that all series share.
        scale: The mean absolute seasonal difference before the cutoff, or NaN where that is 0 or undefined.
    """

    series: Array
    panel_series: Array
    target: Array
    first_row: Array
    cutoff_row: Array
    position: Array
    scale: Array

    @classmethod
    def from_plan(cls, panel: Panel, plan: xr.Dataset) -> Self:
        """Return all windows of `plan`, which `plan_backtest` made from `panel`."""
        series = plan["window_series"].values
        panel_series = plan["panel_index"].values[series]
        return cls(
            series=series,
            panel_series=panel_series,
            target=plan["target_index"].values[series],
            first_row=panel.offsets[panel_series] + plan["first_step"].values[series],
            cutoff_row=panel.offsets[panel_series] + plan["cutoff"].values,
            position=plan["position"].values,
            scale=plan["scale"].values,
        )

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, selection: slice | Array) -> Self:
        return replace(self, **{field.name: getattr(self, field.name)[selection] for field in fields(self)})

    def __repr__(self) -> str:
        return f"Windows({len(self):,})"

    def get_context_lengths(self, context: int) -> Array:
        """Return the number of steps that a model sees of each window, which is at most `context`."""
        return np.minimum(self.cutoff_row - self.first_row, context)

    def gather_targets(self, panel: Panel, steps: Array) -> Array:
        """Return shape (window, step): the target at `steps` from the cutoff, and NaN before the series starts."""
        rows = self.cutoff_row[:, None] + steps
        values = panel.targets[self.target[:, None], np.maximum(rows, 0)]
        return np.where(rows >= self.first_row[:, None], values, np.nan)
