"""Determines which windows come from the same record, and their positions in it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.stats.overlap_alignment import MIN_SLIDING_FRACTION, Alignment, merge_overlapping_records

# A single match needs MIN_CHANGE_COUNT changes of value, plus CHANCE_FACTOR times those of a chance match.
MIN_CHANGE_COUNT, CHANCE_FACTOR = 3, 3
ANGLE_SECTOR_COUNT, ROUNDING_TOLERANCE = 16, 1e-4
_HASH_MULTIPLIER = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class WindowPositions:
    """The `starts` of windows of one `width`, on an axis that holds the records in order, without overlap."""

    starts: Array
    width: int

    @classmethod
    def detect(
        cls, windows: Array, *, start: ArrayLike | None = None, group: ArrayLike | None = None
    ) -> Self:
        """Locate windows from their values, or from the positions that the caller knows.

        Args:
            windows: Shape (window, time) or (window, signal, time), in any order. Each window may have been
                rescaled, detrended or otherwise normalized separately. NaN matches NaN.
            start: The integer index of each window's first sample in its record, shape (window,). It replaces
                the detection from values.
            group: The label of each window's record, shape (window,). With `start`, windows of different groups
                never overlap. Without `start`, all windows of a group count as overlapping completely, and
                groups are merged if their windows overlap.
        """
        x = windows.reshape(len(windows), -1, windows.shape[-1])
        window_count, _, width = x.shape
        groups = np.zeros(window_count, int) if group is None else _encode_groups(group, window_count)
        if start is not None:
            records, starts = groups, _validate_starts(start, window_count)
        else:
            records, starts = merge_overlapping_records(x, _align_exact_overlaps(x))
            if group is not None:
                records, starts = _merge_groups(groups, records), np.zeros(window_count, int)
        return cls(records * (starts.max() + width) + starts, width)

    @property
    def overlap(self) -> bool:
        """Whether any two windows share a sample."""
        return bool((np.diff(np.sort(self.starts)) < self.width).any())

    @cached_property
    def order(self) -> Array:
        """The row indices: in input order if each record is in time order, and sorted by `starts` otherwise."""
        rows = np.argsort(self.starts, kind="stable")
        steps = np.diff(self.starts[rows])
        in_order = ((steps >= self.width) | ((steps > 0) & (np.diff(rows) > 0))).all()
        return np.arange(len(rows)) if in_order else rows

    def select_disjoint_rows(self, rows: Array, excluded_rows: Array) -> Array:
        """Return the `rows` that share no sample with any of `excluded_rows`."""
        excluded, starts = np.sort(self.starts[excluded_rows]), self.starts[rows]
        return rows[
            excluded.searchsorted(starts - self.width, "right") == excluded.searchsorted(starts + self.width)
        ]

    def assign_blocks(self, rows: Array, widths: int = 1) -> Array:
        """Return a block index for each of `rows`.

        Each chain of overlapping windows is divided into equal blocks that span at least `widths` window widths.
        """
        starts, start_indices = np.unique(self.starts[rows], return_inverse=True)
        is_chain_start = np.diff(starts, prepend=-self.width) >= self.width
        chain = is_chain_start.cumsum() - 1
        offsets = starts - starts[is_chain_start][chain]
        span = offsets[np.roll(is_chain_start, -1)][chain] + 1
        block_in_chain = offsets * np.maximum(1, span // (widths * self.width)) // span
        return ((is_chain_start | (np.diff(block_in_chain, prepend=0) > 0)).cumsum() - 1)[start_indices]


def _validate_starts(start: ArrayLike, window_count: int) -> Array:
    """Return `start` as integers whose minimum is 0."""
    starts = np.asarray(start)
    is_integer = starts.dtype.kind in "iuf" and bool(
        (np.abs(starts) < 2**40).all() and (starts % 1 == 0).all()
    )
    if starts.shape != (window_count,) or not is_integer:
        raise DynaprobeError(
            f"start must hold one integer for each of the {window_count} windows; got shape {starts.shape} and dtype "
            f"{starts.dtype}. Give the row index at which each window starts in its record, not a timestamp."
        )
    starts = starts.astype(np.int64)
    return starts - starts.min()


def _encode_groups(group: ArrayLike, window_count: int) -> Array:
    """Number the labels in `group` in order of first appearance."""
    labels = np.asarray(group, dtype=object)
    if labels.shape != (window_count,) or pd.isna(labels).any():
        raise DynaprobeError(
            f"group must hold one label for each of the {window_count} windows; got shape {labels.shape} with "
            f"{np.sum(pd.isna(labels))} missing labels. Give the name or number of each window's record."
        )
    return pd.factorize(labels)[0]


def _merge_groups(groups: Array, records: Array) -> Array:
    """Return a label per window that is equal for windows connected through a common group or record."""
    labels, previous = groups, np.empty(0)
    while not np.array_equal(labels, previous):
        previous = labels
        for partition in (records, groups):
            labels = pd.Series(labels).groupby(partition).transform("min").to_numpy()
    return pd.factorize(labels)[0]


def _align_exact_overlaps(x: Array) -> Alignment:
    """Align windows, (window, signal, time), whose shared samples are equal up to level and scale."""
    width = x.shape[2]
    predecessors, offsets = _find_predecessors(_hash_steps(x.T))
    if np.mean(predecessors >= 0) < MIN_SLIDING_FRACTION and width > 2 + MIN_CHANGE_COUNT:
        candidates, candidate_offsets = _find_predecessors(_hash_steps(_quantize_change_ratios(x.T)))
        for row in np.flatnonzero((predecessors < 0) & (candidates >= 0)):
            candidate, offset = candidates[row], candidate_offsets[row]
            if _is_rescaled_copy(x[candidate, :, offset:], x[row, :, : width - offset]):
                predecessors[row], offsets[row] = candidate, offset
    return Alignment(*_chain_windows(predecessors, offsets))


def _hash_steps(steps: Iterable[Array]) -> list[Array]:
    """Hash each step's (signal, window) values to one integer per window."""
    # Zero and NaN each have several bit patterns.
    canonical = (np.where(np.isnan(step), np.inf, step + 0.0) for step in steps)
    return [_combine_hashes(map(pd.util.hash_array, step)) for step in canonical]


def _combine_hashes(hashes: Iterable[Array]) -> Array:
    return reduce(lambda total, value: total * _HASH_MULTIPLIER + value, hashes)


def _quantize_change_ratios(x: Array) -> Iterator[Array]:
    """Yield the quantized ratio of successive differences of `x`, (time, ...), which is invariant to rescaling."""
    for first, second, third in zip(x, x[1:], x[2:], strict=False):
        yield (
            np.round(np.arctan2(third - second, second - first) * ANGLE_SECTOR_COUNT / (2 * np.pi))
            % ANGLE_SECTOR_COUNT
        )


def _is_rescaled_copy(a: Array, b: Array) -> bool:
    """Return whether each signal of `a` equals that of `b` up to level and scale."""
    a, b = (np.nan_to_num(x - np.fmin.reduce(x, axis=1, keepdims=True)) for x in (a, b))
    range_a, range_b = a.max(axis=1, keepdims=True), b.max(axis=1, keepdims=True)
    return bool((np.abs(a * range_b - b * range_a) <= ROUNDING_TOLERANCE * range_a * range_b).all())


def _find_predecessors(symbols: list[Array]) -> tuple[Array, Array]:
    """Return each window's predecessor, or -1, and the number of steps by which that starts earlier.

    The predecessor is the window whose suffix equals the longest prefix of this one. Flat or discrete windows also
    match by chance, so the length of a chance match is estimated from windows that share a prefix and then differ.
    """
    width, content_ids = len(symbols), pd.factorize(_combine_hashes(symbols))[0]
    _, distinct, copies = np.unique(content_ids, return_index=True, return_counts=True)
    distinct_count, sliding_overlap = len(distinct), width
    prefix_hashes, suffix_hashes = np.zeros((2, distinct_count), np.uint64)
    predecessors, length, changes, matched_changes, chance_changes = np.zeros((5, distinct_count), int)
    unique = np.zeros(distinct_count, bool)
    for steps in range(1, width):
        prefix_hashes = prefix_hashes * _HASH_MULTIPLIER + symbols[steps - 1][distinct]
        suffix_hashes = suffix_hashes + symbols[-steps][distinct] * pow(_HASH_MULTIPLIER, steps - 1, 1 << 64)
        prefix_ids, suffix_ids = pd.factorize(np.concatenate([prefix_hashes, suffix_hashes]))[0].reshape(
            2, distinct_count
        )
        window_of_suffix = np.full(2 * distinct_count, -1)
        window_of_suffix[suffix_ids] = np.arange(distinct_count)
        has_match = (window_of_suffix[prefix_ids] >= 0) & (
            window_of_suffix[prefix_ids] != np.arange(distinct_count)
        )
        has_shared_prefix = np.bincount(prefix_ids)[prefix_ids] > 1
        predecessors[has_match], length[has_match], matched_changes[has_match] = (
            window_of_suffix[prefix_ids[has_match]],
            steps,
            changes[has_match],
        )
        unique[has_match], chance_changes[has_shared_prefix] = (
            ~has_shared_prefix[has_match],
            changes[has_shared_prefix],
        )
        beyond_chance = has_match.mean() - np.mean(has_shared_prefix | (copies > 1))
        # The second term is a margin for the sampling error of few windows.
        if beyond_chance >= MIN_SLIDING_FRACTION + 2 / np.sqrt(distinct_count):
            sliding_overlap = steps
        changes += (symbols[steps] != symbols[steps - 1])[distinct]
    min_changes = MIN_CHANGE_COUNT + CHANCE_FACTOR * np.maximum(
        chance_changes, np.quantile(chance_changes, 0.75)
    )
    linked, copied = (
        (matched_changes >= min_changes) | (unique & (length >= sliding_overlap)),
        changes >= min_changes,
    )
    is_copy = distinct[content_ids] != np.arange(len(content_ids))
    earlier = np.where(linked, distinct[predecessors], -1)[content_ids]
    return (
        np.where(is_copy, np.where((copied | linked)[content_ids], distinct[content_ids], -1), earlier),
        np.where(is_copy, 0, width - length[content_ids]),
    )


def _chain_windows(predecessors: Array, offset: Array) -> tuple[Array, Array]:
    """Return each window's record, numbered in order of first appearance, and its start in that record."""
    record, start, record_count = np.full(len(predecessors), -1), np.zeros(len(predecessors), int), 0
    for row in range(len(predecessors)):
        path: dict[int, None] = {}
        # The windows of a record that repeats itself form a cycle, which is broken at the first visited window.
        while row >= 0 and record[row] < 0 and row not in path:
            path[row], row = None, predecessors[row]
        for window in reversed(path):
            if predecessors[window] >= 0 and record[predecessors[window]] >= 0:
                record[window], start[window] = (
                    record[predecessors[window]],
                    start[predecessors[window]] + offset[window],
                )
            else:
                record[window], record_count = record_count, record_count + 1
    return record, start
