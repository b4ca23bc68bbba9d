"""Bootstrap draws for backtest scores, from resampling blocks of time and whole series."""

from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.sparse import csr_array

from dynaprobe.analysis.backtest.metrics import Terms
from dynaprobe.analysis.backtest.windows import Windows
from dynaprobe.core.arrays import MIN_BOOTSTRAP_BLOCKS, Array
from dynaprobe.stats.blocks import Blocks
from dynaprobe.stats.intervals import draw_bootstrap_weights
from dynaprobe.stats.moments import divide_or_nan

DEFAULT_DRAWS = 1000
# With more periods than this, neighboring ones are merged, so that a block also spans serial correlation.
MAX_UNMERGED_PERIODS = 10
# Scores of thousands of groups get fewer draws, down to `MIN_GROUP_DRAWS`, to stay near this many values.
MAX_DRAW_VALUES = 1 << 20
MIN_GROUP_DRAWS = 200
# More series than this are resampled in this many interleaved sets, which gives the same variance with less memory.
MAX_SERIES_BLOCKS = 1000
NO_LIMITS = (-np.inf, np.inf)


def assign_time_blocks(positions: Array, period: int) -> Array:
    """Return a block label for each cutoff in `positions`. Blocks are runs of whole periods with similar sizes."""
    _, periods, counts = np.unique(
        (positions.max() - positions) // period, return_inverse=True, return_counts=True
    )
    fractions = counts / counts.sum()
    # A few periods with nearly all windows, as where some series ended long ago, count as few.
    effective_count = 1 / (fractions @ fractions)
    block_count = round(max(min(effective_count, MAX_UNMERGED_PERIODS), effective_count ** (2 / 3)))
    return ((fractions.cumsum() - fractions / 2) * block_count).astype(int)[periods]


@dataclass(frozen=True)
class _Factor:
    """One way of resampling the windows: by block of time, or by series.

    Attributes:
        summation: Shape (group · block, window). It sums the windows of each group and block.
        weights: Shape (1 + draws, block).
        is_usable: Shape (group,). Whether the group has enough blocks to resample.
    """

    blocks: Blocks
    summation: csr_array
    weights: Array
    is_usable: Array

    def compute_deviations(self, terms: Terms) -> Array:
        """Return each draw's deviation from the estimate, shape (group, column, 1 + draws), or 0 where unusable."""
        shape = (len(self.is_usable), self.weights.shape[1], -1)
        sums = [(self.summation @ values).reshape(shape).transpose(0, 2, 1) for values in terms]
        numerator, denominator = (np.tensordot(values, self.weights, (2, 1)) for values in sums)
        draws = self.blocks.widen_draws(divide_or_nan(numerator, denominator), NO_LIMITS)
        return np.where(self.is_usable[:, None, None], draws - draws[..., :1], 0)


class Resampler:
    """Draws a ratio of sums over windows. Its draws depend on the windows alone, so models are paired draw by draw.

    A draw is the estimate, plus its deviation under resampled blocks of time, plus its deviation under resampled
    series. Noise that belongs to single windows enters both, so the intervals are conservative.

    Args:
        windows: The windows whose terms `draw` receives.
        plan: The plan that they come from.
        groups: Shape (window,). Each group, from 0 to `group_count` − 1, gets an estimate of its own.
        units: Shape (window,). The labels of the series that are resampled. The default is `windows.series`.
    """

    def __init__(
        self,
        windows: Windows,
        plan: xr.Dataset,
        *,
        draws: int,
        seed: int,
        groups: Array | None = None,
        group_count: int = 1,
        units: Array | None = None,
    ) -> None:
        horizon = plan.attrs["horizon"]
        groups = np.zeros(len(windows), int) if groups is None else groups
        self.draw_count = 1 + min(draws, max(MIN_GROUP_DRAWS, MAX_DRAW_VALUES // group_count))
        self.summation = _build_summation(groups, group_count)
        time_labels = assign_time_blocks(windows.position, max(horizon, plan.attrs["step"]))
        distinct_units, unit_indices = np.unique(
            windows.series if units is None else units, return_inverse=True
        )
        all_blocks = Blocks(time_labels, windows.position, horizon), Blocks(unit_indices % MAX_SERIES_BLOCKS)
        self.time_block_count, self.series_count = all_blocks[0].count, len(distinct_units)
        self.factors, self.has_interval = [], np.zeros(group_count, bool)
        for index, blocks in enumerate(all_blocks):
            if (count := blocks.count) >= MIN_BOOTSTRAP_BLOCKS:
                cells = groups * count + np.unique(blocks.labels, return_inverse=True)[1]
                is_usable = (
                    np.bincount(np.unique(cells) // count, minlength=group_count) >= MIN_BOOTSTRAP_BLOCKS
                )
                weights = draw_bootstrap_weights(count, draws=self.draw_count - 1, seed=2 * seed + index)
                self.factors.append(
                    _Factor(blocks, _build_summation(cells, group_count * count), weights, is_usable)
                )
                self.has_interval |= is_usable

    def estimate(self, terms: Terms) -> Array:
        """Return the ratio of sums, shape (group, ...), for terms of shape (window, ...)."""
        return divide_or_nan(self.summation @ terms[0], self.summation @ terms[1])

    def draw(self, terms: Terms) -> Array:
        """Return shape (group, ..., 1 + draws) for terms of shape (window,) or (window, column).

        Draw 0 is the estimate. The others are NaN for a group with too few blocks of time and too few series.
        """
        estimate = self.estimate(terms)
        draws = np.repeat(estimate[..., None], self.draw_count, -1)
        for factor in self.factors:
            draws += factor.compute_deviations(terms).reshape(draws.shape)
        draws[~self.has_interval] = np.nan
        draws[..., 0] = estimate
        return draws

    def describe_method(self) -> str:
        """Return a sentence on what the intervals resample, or "" if there are none."""
        counts = {"blocks of time": self.time_block_count, "series": self.series_count}
        descriptions = [
            f"{count:,} {name}" for name, count in counts.items() if count >= MIN_BOOTSTRAP_BLOCKS
        ]
        return (
            f"The 95% intervals resample {' and '.join(descriptions)}, paired between models."
            if descriptions
            else ""
        )

    def describe_missing_interval(self) -> str:
        """Return why there are no intervals, or "" if there are."""
        if self.factors:
            return ""
        return (
            f"an interval needs {MIN_BOOTSTRAP_BLOCKS} separate periods or {MIN_BOOTSTRAP_BLOCKS} series, and the "
            f"windows cover {self.time_block_count} and {self.series_count}; use more windows or a shorter horizon"
        )


def _build_summation(labels: Array, label_count: int) -> csr_array:
    """Return the matrix of shape (label, window) that sums the windows of each label."""
    return csr_array(
        (np.ones(len(labels)), (labels, np.arange(len(labels)))), shape=(label_count, len(labels))
    )


def clip_bounds(summary: xr.Dataset, low: float, high: float = np.inf) -> xr.Dataset:
    """Limit the variables of `summarize_draws` to the range of their statistic, which widened draws can exceed."""
    return summary.map(lambda values: values.clip(low, high), keep_attrs=True)
