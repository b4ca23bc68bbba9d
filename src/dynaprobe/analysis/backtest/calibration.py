"""The coverage of prediction intervals, and a conformal correction that is validated on later windows."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from dynaprobe.analysis.backtest.metrics import (
    Terms,
    build_mean_terms,
    compute_quantile_loss,
    sum_over_horizon,
)
from dynaprobe.analysis.backtest.resampling import Resampler, clip_bounds
from dynaprobe.analysis.backtest.windows import Windows
from dynaprobe.core.arrays import Array
from dynaprobe.core.store import build_dataset
from dynaprobe.stats.intervals import merge_variables, summarize_draws

# Neighboring horizon steps share an offset until it rests on about this many residuals.
MIN_RESIDUALS_PER_OFFSET = 200
STAGE_DESCRIPTIONS = {
    "uncorrected": "before the conformal correction",
    "conformal": "after the conformal correction",
}


def list_central_intervals(levels: Array) -> dict[float, tuple[int, int]]:
    """Return the indices of the lower and upper quantile of each central interval, by increasing nominal coverage."""
    pairs = np.argwhere(np.isclose(levels[:, None] + levels, 1) & (levels[:, None] < levels))
    return {
        round(float(levels[upper] - levels[lower]), 10): (lower, upper)
        for lower, upper in pairs[::-1].tolist()
    }


def split_by_time(positions: Array, horizon: int) -> tuple[Array, Array]:
    """Return masks of the earlier and the later windows. Each earlier one ends before the first later cutoff."""
    first_later = np.sort(positions)[len(positions) // 2]
    return positions + horizon <= first_later, positions >= first_later


def fit_conformal_offsets(quantiles: Array, actual: Array, scale: Array, levels: Array) -> Array:
    """Return the shifts, in units of a window's scale, that give each quantile its nominal coverage on these windows.

    The shift of a level τ ≥ 0.5 is the ⌈(n + 1)·τ⌉-th smallest of n scaled residuals, and lower levels mirror that.

    Args:
        quantiles: Shape (window, horizon, quantile).
        actual: Shape (window, horizon).
        scale: Shape (window,).
        levels: Shape (quantile,).

    Returns:
        Shape (horizon, quantile), with NaN where there are too few residuals for the level.
    """
    horizon = actual.shape[1]
    offsets = np.full((horizon, len(levels)), np.nan)
    residual_count = np.isfinite(actual / scale[:, None]).sum()
    for steps in np.array_split(
        np.arange(horizon), np.clip(residual_count // MIN_RESIDUALS_PER_OFFSET, 1, horizon)
    ):
        for index, level in enumerate(levels):
            residuals = (actual[:, steps] - quantiles[:, steps, index]) / scale[:, None]
            residuals = np.sort(residuals[~np.isnan(residuals)])
            rank = int(np.ceil(round((len(residuals) + 1) * max(level, 1 - level), 9)))
            if rank <= len(residuals):
                offsets[steps, index] = residuals[rank - 1 if level >= 0.5 else -rank]
    return offsets


def _build_event_terms(is_true: Array, *operands: Array) -> Terms:
    """Return the terms of the frequency of `is_true`, over the entries where no operand is NaN."""
    is_undefined = np.logical_or.reduce([np.isnan(values) for values in operands])
    return build_mean_terms(np.where(is_undefined, np.nan, is_true))


def _build_coverage_terms(quantiles: Array, actual: Array, indices: tuple[int, int]) -> Terms:
    lower, upper = (quantiles[..., index] for index in indices)
    return _build_event_terms((lower <= actual) & (actual <= upper), actual, lower, upper)


@dataclass(frozen=True)
class CalibrationScorer:
    """Scores the calibration of any model's forecasts for one set of windows.

    Attributes:
        actual: Shape (window, horizon).
        resampler: Resamples all of `windows`.
        is_earlier: Shape (window,). The windows that the conformal correction is fitted on.
        is_later: Shape (window,). The windows that it is scored on, which `later_resampler` resamples.
    """

    plan: xr.Dataset
    windows: Windows
    actual: Array
    resampler: Resampler
    is_earlier: Array
    is_later: Array
    later_resampler: Resampler

    def score(self, quantiles: Array, has_quantiles: bool) -> xr.Dataset:
        """Return the calibration of `quantiles`, shape (window, horizon, quantile).

        A point model's forecast is repeated along the last axis. It has no coverage before the correction.
        """
        levels, scale = self.plan["quantile_level"].values, self.windows.scale
        earlier, later = self.is_earlier, self.is_later
        offsets = fit_conformal_offsets(quantiles[earlier], self.actual[earlier], scale[earlier], levels)
        corrected = quantiles[later]
        corrected += offsets * scale[later, None, None]
        if np.isnan(offsets).any():
            corrected[:] = np.nan
        corrected.sort(-1)
        conformal = self._score_later_windows("conformal", corrected)
        del corrected
        uncorrected = quantiles if has_quantiles else np.broadcast_to(np.nan, quantiles.shape)
        return merge_variables(
            self._score_coverage(uncorrected),
            self._score_later_windows("uncorrected", uncorrected[later]),
            conformal,
            build_dataset(
                {"conformal_offset": (("horizon", "quantile_level"), offsets, "shift in units of the scale")},
                {
                    "interval_level": (
                        "interval_level",
                        list(list_central_intervals(levels)),
                        "nominal coverage",
                    )
                },
            ),
        )

    def _score_coverage(self, quantiles: Array) -> xr.Dataset:
        actual, resampler = self.actual, self.resampler
        intervals = list_central_intervals(self.plan["quantile_level"].values)
        draws = np.empty((len(intervals), resampler.draw_count))
        by_step = np.empty((len(intervals), actual.shape[1]))
        for row, indices in enumerate(intervals.values()):
            terms = _build_coverage_terms(quantiles, actual, indices)
            draws[row], by_step[row] = (
                resampler.draw(sum_over_horizon(terms))[0],
                resampler.estimate(terms)[0],
            )
        by_level = [
            resampler.estimate(sum_over_horizon(_build_event_terms(actual <= quantile, actual, quantile)))[0]
            for quantile in np.moveaxis(quantiles, -1, 0)
        ]
        variables = {
            "horizon_coverage": (("interval_level", "horizon"), by_step, "coverage by horizon step"),
            "quantile_coverage": (
                "quantile_level",
                by_level,
                "fraction of actual values at or below the quantile",
            ),
        }
        long_name = "fraction of actual values inside the prediction interval"
        return merge_variables(_summarize_coverage("coverage", draws, long_name), build_dataset(variables))

    def _score_later_windows(self, stage: str, quantiles: Array) -> xr.Dataset:
        """Return coverage, width and SQL on the later windows that have a scale."""
        levels, resampler = self.plan["quantile_level"].values, self.later_resampler
        scale = self.windows.scale[self.is_later, None]
        actual = np.where(np.isnan(scale), np.nan, self.actual[self.is_later])

        def compute_scaled_mean(values: Array) -> float:
            return float(resampler.estimate(sum_over_horizon(build_mean_terms(values / scale)))[0])

        intervals = list_central_intervals(levels).values()
        draws = [
            resampler.draw(sum_over_horizon(_build_coverage_terms(quantiles, actual, pair)))
            for pair in intervals
        ]
        widths = [
            compute_scaled_mean(quantiles[..., upper] - quantiles[..., lower]) for lower, upper in intervals
        ]
        loss = compute_quantile_loss(quantiles, actual, levels, self.plan["is_scored_level"].values)
        description = f"on the later windows, {STAGE_DESCRIPTIONS[stage]}"
        variables = {
            f"{stage}_width": ("interval_level", widths, f"mean scaled interval width {description}"),
            f"{stage}_sql": ((), compute_scaled_mean(loss), f"scaled quantile loss {description}"),
        }
        coverage = np.reshape(draws, (len(intervals), resampler.draw_count))
        return merge_variables(
            _summarize_coverage(f"{stage}_coverage", coverage, f"coverage {description}"),
            build_dataset(variables),
        )


def _summarize_coverage(name: str, draws: Array, long_name: str) -> xr.Dataset:
    return clip_bounds(
        summarize_draws(name, xr.DataArray(draws, dims=("interval_level", "draw")), long_name), 0, 1
    )
