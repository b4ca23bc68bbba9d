"""Cut a table into windows. The target's future values are stored apart from a forecaster's inputs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.series.gaps import classify_steps, get_median_step
from dynaprobe.series.time_axis import TimeAxis

MAX_COVARIATES = 31
MAX_SPAN = 1024
# The limit on windows × steps × channels in one split.
MAX_VALUES = 60_000_000
# The default stride yields at most this many windows per split, which bounds the training time and memory.
MAX_WINDOWS = 4096
MIN_WINDOWS = {"train": 32, "validation": 1, "test": 1}


@dataclass(frozen=True)
class ConceptTask:
    """The columns and window sizes of a forecasting problem. The field names are stored in model files.

    Attributes:
        channels: The target, followed by the covariates. The past covariates come last.
        medians: Each channel's median in the training split. It replaces a missing value that has no predecessor.
        lookback: The number of steps before the forecast that the model receives.
        horizon: The number of steps that it forecasts.
        past_covariate_count: The number of covariates that are never read over the horizon.
    """

    channels: tuple[str, ...]
    medians: tuple[float, ...]
    lookback: int
    horizon: int
    past_covariate_count: int = 0

    def __post_init__(self) -> None:
        for name, steps, minimum in (("lookback", self.lookback, 2), ("horizon", self.horizon, 1)):
            if not minimum <= steps <= MAX_SPAN:
                raise DynaprobeError(f'"{name}" is {steps}. Set it between {minimum} and {MAX_SPAN} steps.')

    @property
    def horizon_channels(self) -> tuple[str, ...]:
        """The covariates that may be read over the horizon."""
        return self.channels[1 : len(self.channels) - self.past_covariate_count]

    @classmethod
    def from_series(
        cls, series: xr.DataArray, target: str, covariates: Sequence[str] | None, lookback: int, horizon: int
    ) -> ConceptTask:
        """Return the task for `series`. If `covariates` is None, all other channels are covariates."""
        if covariates is None:
            covariates = [name for name in map(str, series["channel"].values) if name != target]
        channels = list_channels(target, covariates)
        train = select_channels(series, channels)[series["split"].values == "train"]
        return cls.from_training_values(pd.DataFrame(train, columns=channels), lookback, horizon)

    @classmethod
    def from_training_values(
        cls, train: pd.DataFrame, lookback: int, horizon: int, past_covariate_count: int = 0
    ) -> ConceptTask:
        """Return the task for the rows of the training split, which have one column per channel."""
        for name in train.columns[train.isna().all()]:
            raise DynaprobeError(f'"{name}" has no value in the training split, the first 70%. Leave it out.')
        if train[target := train.columns[0]].nunique() == 1:
            raise DynaprobeError(f'The target "{target}" is constant in the training split. Choose another.')
        return cls(
            tuple(train.columns), tuple(train.median().tolist()), lookback, horizon, past_covariate_count
        )


def list_channels(target: str, covariates: Sequence[str]) -> list[str]:
    """Return `target` and the distinct `covariates`, or raise an error if there are too many."""
    if target in covariates:
        raise DynaprobeError(f'"{target}" is the target, so it cannot be a covariate too. Leave it out.')
    channels = list(dict.fromkeys([target, *covariates]))
    if len(channels) > 1 + MAX_COVARIATES:
        raise DynaprobeError(
            f"There are {len(channels) - 1} covariates, and the limit is {MAX_COVARIATES}. Each category of a "
            "categorical covariate counts as one. Name those to use."
        )
    return channels


def select_channels(series: xr.DataArray, channels: Sequence[str]) -> Array:
    """Return the values of `channels`, with shape (time, channel)."""
    available = list(map(str, series["channel"].values))
    for name in channels:
        if name not in available:
            raise build_unknown_name_error("column", name, available[:50], "Only numeric columns count.")
    return series.transpose("time", "channel").values[:, [available.index(name) for name in channels]]


@dataclass(frozen=True)
class ConceptWindows:
    """A batch of windows. Missing inputs are imputed, and missing values of `target` stay NaN.

    Attributes:
        series: Shape (window,). The index of the window's series in its panel.
        rows: Shape (window,). The index of the horizon's first step within its split, or in a panel's value arrays.
        times: Shape (window, lookback + horizon). Evenly spaced times.
        clock: The same times in the table's local time, from which calendar features are computed.
        past: Shape (window, lookback, channel).
        past_observed: False where a value of `past` was imputed.
        future_covariates: Shape (window, horizon, covariate), for `task.horizon_channels`.
        future_observed: False where a value of `future_covariates` was imputed.
        target: Shape (window, horizon).
    """

    task: ConceptTask
    series: Array
    rows: Array
    times: Array
    clock: Array
    past: Array
    past_observed: Array
    future_covariates: Array
    future_observed: Array
    target: Array

    @property
    def is_daily_or_slower(self) -> bool:
        return self.clock.dtype.kind == "M" and bool(np.diff(self.clock[0]).min() >= np.timedelta64(23, "h"))

    @classmethod
    def from_origins(
        cls, task: ConceptTask, values: Array, times: TimeAxis, origins: Array
    ) -> ConceptWindows:
        """Return the windows of one series whose horizons start at the rows `origins`."""
        rows = origins[:, None] + np.arange(-task.lookback, task.horizon)
        return cls.from_rows(
            task, values.T, times[rows], rows, np.zeros_like(origins), np.zeros_like(origins)
        )

    @classmethod
    def from_rows(
        cls,
        task: ConceptTask,
        columns: Iterable[Array],
        times: TimeAxis,
        rows: Array,
        series: Array,
        first_rows: Array,
    ) -> ConceptWindows:
        """Gather windows from columns that hold one series after another. Missing inputs are forward-filled.

        Args:
            task: The channels and window sizes.
            columns: One array of shape (row,) per channel.
            times: Shape (window, lookback + horizon).
            rows: The same shape. The row of each step.
            series: Shape (window,).
            first_rows: Shape (window,). No value is filled in from an earlier row.
        """
        raw, filled = np.empty((2, *rows.shape, len(task.channels)))
        for index, (column, median) in enumerate(zip(columns, task.medians, strict=True)):
            source_rows = np.maximum.accumulate(np.where(np.isnan(column), -1, np.arange(len(column))))[rows]
            raw[..., index] = column[rows]
            filled[..., index] = np.where(source_rows >= first_rows[:, None], column[source_rows], median)
        observed = ~np.isnan(raw)
        past, future = (
            np.s_[:, : task.lookback],
            np.s_[:, task.lookback :, 1 : 1 + len(task.horizon_channels)],
        )
        return cls(
            task,
            series,
            rows[:, task.lookback],
            times.values,
            times.clock,
            filled[past].copy(),
            observed[past],
            filled[future].copy(),
            observed[future],
            raw[:, task.lookback :, 0].copy(),
        )

    @classmethod
    def concatenate(cls, batches: Sequence[ConceptWindows]) -> ConceptWindows:
        arrays = (
            np.concatenate([getattr(batch, field.name) for batch in batches]) for field in fields(cls)[1:]
        )
        return cls(batches[0].task, *arrays)

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice | Array) -> ConceptWindows:
        return replace(self, **{field.name: getattr(self, field.name)[rows] for field in fields(self)[1:]})

    @property
    def origins(self) -> Array:
        return self.times[:, self.task.lookback]


def split_windows(
    series: xr.DataArray, task: ConceptTask, split: str, stride: int | None = None
) -> ConceptWindows:
    """Return every `stride`th window of `split` that spans no gap in time and has an observed target."""
    rows = series["split"].values == split
    time_axis = TimeAxis.from_xarray(series)
    values, times = select_channels(series, task.channels)[rows], time_axis[rows]
    stride = stride or _choose_stride(task, len(values))
    origins = np.arange(task.lookback, len(values) - task.horizon + 1, stride)
    gap_counts = np.r_[0, np.cumsum(classify_steps(time_axis.values, time_axis.clock).gaps)][rows]
    observed_counts = np.r_[0, np.cumsum(~np.isnan(values[:, 0]))]
    is_contiguous = gap_counts[origins - task.lookback] == gap_counts[origins + task.horizon - 1]
    origins = origins[is_contiguous & (observed_counts[origins + task.horizon] > observed_counts[origins])]
    length = task.lookback + task.horizon
    if len(origins) < MIN_WINDOWS[split]:
        raise DynaprobeError(
            f"The {split} split has {len(values)} rows, which give {len(origins)} usable windows of {length} steps; "
            f'it needs {MIN_WINDOWS[split]}. Lower "lookback" and "horizon", or use a longer table with fewer gaps.'
        )
    if len(origins) * length * len(task.channels) > MAX_VALUES:
        raise DynaprobeError(
            f"The {len(origins)} windows of the {split} split hold more than {MAX_VALUES / 1e6:g} million values. "
            'Raise "stride", or use fewer covariates.'
        )
    return ConceptWindows.from_origins(task, values, times, origins)


def compute_max_window_count(task: ConceptTask) -> int:
    return min(MAX_WINDOWS, MAX_VALUES // ((task.lookback + task.horizon) * len(task.channels)))


def _choose_stride(task: ConceptTask, row_count: int) -> int:
    stride = max(1, -(-row_count // compute_max_window_count(task)))
    # A stride that is coprime to 24 and 7 lets the windows start at every hour and on every weekday.
    while np.gcd(stride, 2 * 3 * 7) > 1:
        stride += 1
    return stride


def compute_step_seconds(times: Array) -> float:
    """Return the median step of `times` in seconds, or 0 if they are not dates."""
    dated = times.dtype.kind == "M" and len(times) > 1
    return float(get_median_step(np.diff(times)) / np.timedelta64(1, "s")) if dated else 0.0


def compute_calendar(times: Array) -> dict[str, Array]:
    """Return the calendar fields of `times`, which are all 0 if those are not dates.

    Monday is weekday 0, and December to February is season 0.
    """
    if times.dtype.kind != "M":
        return dict.fromkeys(("hour", "weekday", "day", "month", "season"), np.zeros(times.shape))
    days = times.astype("datetime64[D]")
    month = times.astype("datetime64[M]").astype(int) % 12 + 1
    return {
        "hour": (times - days) / np.timedelta64(1, "h"),
        "weekday": (days.astype(int) + 3) % 7,
        "day": (days - times.astype("datetime64[Y]")).astype(int),
        "month": month,
        "season": month % 12 // 3,
    }


def encode_cycles(times: Array) -> Array:
    """Return the sine and cosine of the phase of the day, the week and the year, with shape (..., 6)."""
    calendar = compute_calendar(times)
    phases = np.stack([calendar["hour"] / 24, calendar["weekday"] / 7, calendar["day"] / 365.25], -1)
    angles = (2 * np.pi * phases).astype(np.float32)
    return np.concatenate([np.sin(angles), np.cos(angles)], -1)
