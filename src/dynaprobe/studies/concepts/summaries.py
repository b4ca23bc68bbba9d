"""The statistics that rules may name, over the look-back, each sub-window, or the whole horizon."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.stats.moments import (
    center_series,
    compute_kurtosis,
    compute_skewness,
    divide_or_zero,
    standardize_series,
)
from dynaprobe.stats.window_statistics import (
    compute_lagged_product,
    compute_leading_coefficient,
    compute_peak_power_fraction,
    compute_periodogram,
    compute_total_variation,
)
from dynaprobe.studies.concepts.anchors import has_unstable_level
from dynaprobe.studies.concepts.windows import ConceptWindows, compute_calendar

SCOPES = ("lookback", "subwindow", "global")
CALENDAR = ("hour", "weekday", "month", "season")
MAX_SUMMARIZED_WINDOWS = 2048


def _compute_shift(x: Array) -> Array:
    half = max(x.shape[-1] // 2, 1)
    return x[..., -half:].mean(-1) - x[..., :half].mean(-1)


def _compute_excess_kurtosis(x: Array) -> Array:
    z = standardize_series(x)
    return np.where(z.any(-1), compute_kurtosis(z) - 3, 0)


class RuleStatistic(NamedTuple):
    """`kind` is "level", "spread", "shape" or "relation". `compute` reduces the last axis of each argument."""

    kind: str
    meaning: str
    compute: Callable[..., Array]


STATISTICS = {
    "mean": RuleStatistic("level", "mean", lambda x: x.mean(-1)),
    "median": RuleStatistic("level", "median", lambda x: np.median(x, axis=-1)),
    "min": RuleStatistic("level", "lowest value", lambda x: x.min(-1)),
    "max": RuleStatistic("level", "highest value", lambda x: x.max(-1)),
    "first": RuleStatistic("level", "first value", lambda x: x[..., 0]),
    "last": RuleStatistic("level", "last value", lambda x: x[..., -1]),
    "recent": RuleStatistic(
        "level", "mean of the last eighth", lambda x: x[..., -x.shape[-1] // 8 :].mean(-1)
    ),
    "std": RuleStatistic("spread", "standard deviation", lambda x: center_series(x).std(-1)),
    "range": RuleStatistic("spread", "highest minus lowest value", lambda x: np.ptp(x, axis=-1)),
    "variation": RuleStatistic("spread", "sum of the absolute steps", compute_total_variation),
    "skew": RuleStatistic("shape", "skewness", lambda x: compute_skewness(standardize_series(x))),
    "kurtosis": RuleStatistic("shape", "excess kurtosis", _compute_excess_kurtosis),
    "slope": RuleStatistic(
        "shape", "least-squares slope, per step", lambda x: compute_leading_coefficient(x, 1)
    ),
    "shift": RuleStatistic("shape", "mean of the second half minus that of the first", _compute_shift),
    "monotonicity": RuleStatistic(
        "shape",
        "net change over variation: 1 only rises, -1 only falls",
        lambda x: divide_or_zero(x[..., -1] - x[..., 0], compute_total_variation(x)),
    ),
    "curvature": RuleStatistic(
        "shape",
        "least-squares second derivative: above 0 is a valley",
        lambda x: 2 * compute_leading_coefficient(x, 2),
    ),
    "peak_position": RuleStatistic(
        "shape",
        "place of the highest value, from 0 (start) to 1 (end)",
        lambda x: x.argmax(-1) / max(x.shape[-1] - 1, 1),
    ),
    "period": RuleStatistic(
        "shape",
        "period of the highest spectral peak, in steps",
        lambda x: x.shape[-1] / (1 + compute_periodogram(center_series(x)).argmax(-1)),
    ),
    "periodicity": RuleStatistic(
        "shape",
        "share of the power in that peak",
        lambda x: compute_peak_power_fraction(compute_periodogram(center_series(x))),
    ),
    "corr": RuleStatistic(
        "relation",
        "correlation of two channels",
        lambda x, y: compute_lagged_product(standardize_series(x), standardize_series(y)),
    ),
}
SPECTRAL = ("period", "periodicity")


def list_statistics(scope: str) -> list[str]:
    return [name for name in STATISTICS if scope == "lookback" or name not in SPECTRAL]


class ScopeSummaries:
    """The statistics of one scope, computed on first use, each with shape (window, span).

    The sub-window scope has one span per sub-window, and the other scopes have a single span.
    """

    def __init__(self, windows: ConceptWindows, scope: str, sub_windows: int) -> None:
        task, self._cache = windows.task, dict[tuple[str, ...], Array]()
        self.shape = (len(windows), sub_windows if scope == "subwindow" else 1)
        if scope == "lookback":
            self.channels, values, times = task.channels, windows.past, windows.clock[:, : task.lookback]
        else:
            self.channels, values, times = (
                task.horizon_channels,
                windows.future_covariates,
                windows.clock[:, task.lookback :],
            )
        self._spans = {
            name: np.ascontiguousarray(values[:, :, index]).reshape(*self.shape, -1)
            for index, name in enumerate(self.channels)
        }
        self._calendar = compute_calendar(times.reshape(*self.shape, -1)[..., 0])

    def __call__(self, name: str, *channels: str) -> Array:
        if name in CALENDAR:
            return self._calendar[name].astype(float)
        if (key := (name, *channels)) not in self._cache:
            self._cache[key] = STATISTICS[name].compute(*(self._spans[channel] for channel in channels))
        return self._cache[key]


def summarize_windows(train: ConceptWindows, sub_windows: int) -> xr.Dataset:
    """Return every statistic of evenly spaced training windows, for the profiles and the templates."""
    # The step is odd, so that the sample covers all hours of the day.
    sample, task = train[:: -(-len(train) // MAX_SUMMARIZED_WINDOWS) | 1], train.task
    result = xr.Dataset(coords={"channel": list(task.channels), "other": list(task.channels)})
    for scope in SCOPES:
        summaries = ScopeSummaries(sample, scope, sub_windows)
        names = [name for name in STATISTICS if name != "corr"]
        values = np.full((*summaries.shape, len(task.channels), len(names)), np.nan)
        for channel in summaries.channels:
            for name in set(names) & set(list_statistics(scope)):
                values[..., task.channels.index(channel), names.index(name)] = summaries(name, channel)
        dims = ("window", f"{scope}_part")
        result[scope] = (
            (*dims, "channel", "statistic"),
            values,
            {"long_name": f"statistic of the {scope} span"},
        )
        dates = np.stack([summaries(name) for name in CALENDAR], -1)
        result[f"{scope}_calendar"] = ((*dims, "field"), dates, {"long_name": "calendar at the span's start"})
        if scope != "subwindow":
            pairs = np.full((len(sample), len(task.channels), len(task.channels)), np.nan)
            for first, second in combinations(summaries.channels, 2):
                pairs[:, task.channels.index(first), task.channels.index(second)] = summaries(
                    "corr", first, second
                )[:, 0]
            result[f"{scope}_corr"] = (("window", "channel", "other"), pairs, {"long_name": "correlation"})
    is_dated = train.times.dtype.kind == "M"
    attributes = {
        "lookback": task.lookback,
        "horizon": task.horizon,
        "dated": int(is_dated),
        "day_count": float(np.ptp(train.times) / np.timedelta64(1, "D")) if is_dated else 0.0,
        "unstable_level": int(has_unstable_level(train)),
        "past_covariate_count": task.past_covariate_count,
    }
    return result.assign_coords(statistic=names, field=list(CALENDAR)).assign_attrs(attributes)
