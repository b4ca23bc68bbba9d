"""The block bootstrap for overlapping windows of a real record."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr
from scipy.special import ndtri, stdtrit

from dynaprobe.core.arrays import MIN_BOOTSTRAP_BLOCKS, Array
from dynaprobe.stats.intervals import INTERVAL_QUANTILES, build_reason_variable, summarize_draws

# Channels are correlated: on ETTh1, intervals from single-channel blocks have under 90% coverage of the gain.
SPAN_CHANNELS = True
LONGER_RECORD_REMEDY = "use a longer record"
INDEPENDENT_CHANNELS_REMEDY = ', or for independent channels set "injection.span_channels" to false'


@dataclass(frozen=True)
class Blocks:
    """An assignment of windows to bootstrap blocks.

    Attributes:
        labels: Each window's block, shape (window,).
        starts: Each window's first row. If given, intervals are widened for the rows that blocks share.
        width: The number of rows that a window's score depends on.
        remedy: What the user can do if there are too few blocks for an interval.
    """

    labels: Array
    starts: Array | None = None
    width: int = 0
    remedy: str = LONGER_RECORD_REMEDY

    @classmethod
    def from_windows(cls, windows: xr.Dataset, span_channels: bool, width: int = 0) -> Self:
        """Read the blocks from the `time_block`, `block`, `start` and `channel` variables of `windows`.

        Args:
            windows: A dataset with one entry per window.
            span_channels: Whether a block covers all channels, instead of one.
            width: The number of rows that a window's score depends on, or 0 to ignore shared rows.
        """
        labels = windows["time_block" if span_channels else "block"].values
        starts = windows["start"].values if width else None
        if starts is not None and not span_channels:
            starts = _separate_groups(starts, windows["channel"].values, width)
        has_enough_channel_blocks = len(np.unique(windows.get("block", labels))) >= MIN_BOOTSTRAP_BLOCKS
        return cls(
            labels,
            starts,
            width,
            LONGER_RECORD_REMEDY + INDEPENDENT_CHANNELS_REMEDY * has_enough_channel_blocks,
        )

    @classmethod
    def from_overlapping_windows(cls, windows: xr.Dataset, width: int) -> Self | None:
        """Return the blocks of `windows`, or None if they are independent series, such as those of a law."""
        return cls.from_windows(windows, True, width) if "time_block" in windows else None

    @property
    def count(self) -> int:
        return len(np.unique(self.labels))

    def summarize_draws(
        self,
        name: str,
        draws: xr.DataArray,
        long_name: str,
        *,
        limits: tuple[float, float] = (-np.inf, np.inf),
        keep_draws: bool = False,
    ) -> xr.Dataset:
        """Widen `draws` within `limits`, and return the variables of `intervals.summarize_draws`."""
        draws = draws.transpose(..., "draw")
        widened = draws.copy(data=self.widen_draws(draws.values, limits))
        return summarize_draws(name, widened, long_name, keep_draws=keep_draws)

    def widen_draws(self, draws: Array, limits: tuple[float, float]) -> Array:
        """Scale `draws`, (..., draw), about the estimate to correct for few and overlapping blocks."""
        estimate = draws[..., :1]
        widened = (estimate + self._compute_widening_factor() * (draws - estimate)).clip(*limits)
        widened[..., :1] = estimate
        return widened

    def build_reason_variable(self, name: str, estimate: xr.DataArray, undefined_reason: str) -> xr.Dataset:
        """Return `name_reason`: `undefined_reason` where `estimate` is NaN, and `missing_interval_reason` elsewhere."""
        return build_reason_variable(
            name, xr.where(estimate.isnull(), undefined_reason, self.missing_interval_reason)
        )

    @property
    def missing_interval_reason(self) -> str:
        """Why intervals are NaN, or "" if there are enough blocks."""
        blocks = f"{self.count} block{'s' * (self.count != 1)}"
        reason = (
            f"the test windows fall in {blocks}, and an interval needs {MIN_BOOTSTRAP_BLOCKS}; {self.remedy}"
        )
        return reason if self._has_too_few_blocks else ""

    @property
    def _has_too_few_blocks(self) -> bool:
        return self.count < MIN_BOOTSTRAP_BLOCKS

    def _compute_widening_factor(self) -> float:
        """Return the factor that turns the bootstrap's normal interval for a mean into Student's t interval."""
        if self._has_too_few_blocks:
            return np.nan
        return float(
            np.sqrt(self._compute_variance_ratio())
            * stdtrit(self.count - 1, INTERVAL_QUANTILES[1])
            / ndtri(INTERVAL_QUANTILES[1])
        )

    def _compute_variance_ratio(self) -> float:
        """Return a mean's true variance divided by its expected bootstrap variance.

        The correlation of two windows is taken to be their fraction of shared rows. Windows overlap across block
        boundaries, so the bootstrap captures only 2/3 of the variance even with many blocks.
        """
        if self.starts is None:
            return self.count / (self.count - 1)
        _, block, sizes = np.unique(self.labels, return_inverse=True, return_counts=True)
        fractions = sizes / len(block)
        shared_with_all = _count_shared_rows(self.starts, self.width)
        shared_within_block = _count_shared_rows(_separate_groups(self.starts, block, self.width), self.width)
        # The expected sum of squares of the blocks' totals, each minus its fraction of the grand total.
        bootstrap_variance = (
            shared_within_block.sum()
            - 2 * fractions[block] @ shared_with_all
            + fractions @ fractions * shared_with_all.sum()
        )
        return float(shared_with_all.sum() / bootstrap_variance)


def _separate_groups(starts: Array, groups: Array, width: int) -> Array:
    """Shift `starts` so that windows of different groups share no row."""
    return starts + np.unique(groups, return_inverse=True)[1] * (np.ptp(starts) + width)


def _count_shared_rows(starts: Array, width: int) -> Array:
    """Return Σⱼ max(0, width − |sᵢ − sⱼ|) for each window i, as the second difference of a sum of ramps."""
    ordered = np.sort(starts)
    totals = np.concatenate([[0], np.cumsum(ordered)])

    def sum_ramps(positions: Array) -> Array:
        earlier_count = np.searchsorted(ordered, positions)
        return earlier_count * positions - totals[earlier_count]

    return sum_ramps(starts + width) - 2 * sum_ramps(starts) + sum_ramps(starts - width)
