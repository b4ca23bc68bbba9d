"""Find the usable windows of a series, sample them, and group them in blocks for the bootstrap."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.series.gaps import classify_steps
from dynaprobe.series.splits import SPLITS
from dynaprobe.series.time_axis import TimeAxis

USABLE, GAP, MISSING, FLAT = range(4)
SKIP_REASONS = {"gap": GAP, "missing": MISSING, "flat": FLAT}
# A smaller relative change between consecutive values is rounding noise.
MIN_RELATIVE_CHANGE = 1e-12


def _find_flagged_windows(flags: Array, length: int, start_count: int) -> Array:
    """Return whether `flags[start : start + length]` holds a True, for each start below `start_count`."""
    cumulative_counts = np.concatenate([[0], np.cumsum(flags)])
    return cumulative_counts[length : length + start_count] > cumulative_counts[:start_count]


def classify_windows(series: xr.DataArray, context: int, horizon: int) -> Array:
    """Return the shape (channel, start): USABLE, or the first of GAP, MISSING and FLAT that applies to the window."""
    width = context + horizon
    start_count = max(series.sizes["time"] - width + 1, 0)
    status = np.full((series.sizes["channel"], start_count), USABLE, np.int8)
    if not start_count:
        return status
    for channel_status, values in zip(status, series.values.T, strict=True):
        changes = np.abs(np.diff(values)) > MIN_RELATIVE_CHANGE * np.abs(values[1:])
        channel_status[~_find_flagged_windows(changes, context - 1, start_count)] = FLAT
        channel_status[_find_flagged_windows(~np.isfinite(values), width, start_count)] = MISSING
    times = TimeAxis.from_xarray(series)
    status[
        :, _find_flagged_windows(classify_steps(times.values, times.clock).gaps, width - 1, start_count)
    ] = GAP
    return status


@dataclass(frozen=True)
class WindowSample:
    """Sampled windows. Each array has the shape (window,); `channel` and `start` are indices into the series."""

    channel: Array
    start: Array
    block: Array
    time_block: Array

    def extract_values(self, series: xr.DataArray, length: int) -> Array:
        """Return the first `length` values of each window, with the shape (window, length)."""
        return series.values[self.start[:, None] + np.arange(length), self.channel[:, None]]


@dataclass(frozen=True)
class WindowPool:
    """The windows that lie entirely within a range of rows of some channels."""

    status: Array  # (channel, start), from `classify_windows`
    channels: Array
    first_row: int
    row_count: int
    width: int

    @classmethod
    def from_rows(cls, status: Array, width: int, rows: Array, channels: Array | None = None) -> Self:
        """Create the pool of the consecutive time indices `rows`, and of `channels`, by default all."""
        first = int(rows[0]) if len(rows) else 0
        channels = np.arange(len(status)) if channels is None else channels
        start_count = max(len(rows) - width + 1, 0)
        return cls(status[channels, first : first + start_count], channels, first, len(rows), width)

    @property
    def usable_count(self) -> int:
        return int(np.count_nonzero(self.status == USABLE))

    @property
    def skipped_counts(self) -> dict[str, int]:
        return {reason: int(np.count_nonzero(self.status == code)) for reason, code in SKIP_REASONS.items()}

    @property
    def block_count(self) -> int:
        """The number of time blocks that hold a usable window."""
        return len(np.unique(self._compute_time_blocks(np.flatnonzero((self.status == USABLE).any(axis=0)))))

    def _compute_time_blocks(self, offset: Array) -> Array:
        """Return the block of each window's center. Blocks are equal, and at least one window long."""
        return (offset + self.width // 2) * (self.row_count // self.width) // max(self.row_count, 1)

    def draw(self, count: int, stream: np.random.Generator) -> WindowSample:
        """Sample up to `count` usable windows uniformly, without replacement."""
        usable = np.flatnonzero(self.status == USABLE)
        sampled = usable[stream.choice(len(usable), min(count, len(usable)), replace=False)]
        channel_index, offset = np.divmod(sampled, max(self.status.shape[1], 1))
        channel, time_block = self.channels[channel_index], self._compute_time_blocks(offset)
        block = channel * (self.row_count // self.width) + time_block
        return WindowSample(channel, self.first_row + offset, block, time_block)


def split_by_time(series: xr.DataArray, status: Array, width: int) -> dict[str, WindowPool]:
    names = series["split"].values
    return {split: WindowPool.from_rows(status, width, np.flatnonzero(names == split)) for split in SPLITS}
