"""Aligns overlapping windows that were detrended or otherwise normalized separately.

Such windows have no equal values, but their second differences remain nearly proportional. Short patterns of
second differences are hashed to propose pairs of windows and their offsets. A proposal is accepted only if one
window predicts the other far better than that window predicts itself, so a common seasonal or smooth shape
does not count as an overlap.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dynaprobe.core.arrays import Array

# The minimum number of shared second differences, which is 2 less than the number of shared samples.
MIN_OVERLAP = 14
PATTERN_LENGTH, ANGLE_SECTOR_COUNT = 10, 8
# Larger inputs keep a subset of the patterns, selected by hash so that all windows keep the same ones.
MAX_PATTERN_COUNT = 2_000_000
PROPOSALS_PER_WINDOW = 3
WINDOW_BATCH_SIZE = 256
# The maximum RMS mismatch between two windows, relative to the error with which one predicts itself.
MAX_RELATIVE_MISMATCH = 0.25
AUTOREGRESSION_ORDER = 8
# For normal errors, the RMS divided by the median absolute value.
MEDIAN_TO_RMS = 1.48
# Relative to a window's range, a smaller second difference is float32 rounding error.
ROUNDING_TOLERANCE = 1e-6
# Relative to the second differences, a smaller mismatch is an exact match, and closer values are equal.
EXACT_TOLERANCE, EQUAL_TOLERANCE = 1e-4, 1e-2
# An overlap with fewer distinct second differences is discrete data, which can match exactly by chance.
MIN_DISTINCT_VALUES = 12
# The log-likelihood ratio of a match must exceed the log of the number of possible matches by this margin.
EVIDENCE_MARGIN = 10.0
# Windows count as sliding windows when at least this fraction of them continue another one.
MIN_SLIDING_FRACTION = 0.25
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class _Match(IntEnum):
    NONE = 0
    APPROXIMATE = 1
    EXACT = 2


class Alignment(NamedTuple):
    """Each window's record index, and the index of its first sample in that record. Both have shape (window,)."""

    records: Array
    starts: Array


def merge_overlapping_records(windows: Array, alignment: Alignment) -> Alignment:
    """Merge the records of `alignment` whose windows overlap up to a separate normalization of each window.

    Args:
        windows: Shape (window, signal, time). All signals must match. NaN matches NaN.
        alignment: The overlaps that are already known.

    Returns:
        An alignment whose records are numbered in order of first appearance, and start at index 0.
    """
    if windows.shape[2] <= MIN_OVERLAP + 2 or not alignment.records.any():
        return alignment
    proposals = _propose_overlaps(windows, alignment.records).tolist()
    min_evidence = np.log(float(len(windows)) ** 2 * windows.shape[2]) + EVIDENCE_MARGIN

    @cache
    def classify_proposal(earlier: int, later: int, offset: int) -> _Match:
        return _classify_match(windows[[earlier, later]], offset, min_evidence)

    merged = _merge_records(
        alignment, proposals, lambda *link: classify_proposal(*link) >= _Match.APPROXIMATE
    )
    if merged.records.max() + 1 <= (1 - MIN_SLIDING_FRACTION) * len(windows):
        return merged
    # Unrelated windows with a common shape can match approximately, but only a small fraction of them do.
    return _merge_records(alignment, proposals, lambda *link: classify_proposal(*link) == _Match.EXACT)


def _merge_records(
    alignment: Alignment, proposals: list[list[int]], is_overlap: Callable[[int, int, int], bool]
) -> Alignment:
    """Apply each (earlier row, later row, offset) proposal that joins two records and passes `is_overlap`."""
    records, starts = alignment.records.copy(), alignment.starts.copy()
    members: dict[int, list[int]] = {}
    for row, record in enumerate(records.tolist()):
        members.setdefault(record, []).append(row)
    for earlier, later, offset in proposals:
        target, source = int(records[earlier]), int(records[later])
        if target == source or not is_overlap(earlier, later, offset):
            continue
        shift = starts[earlier] + offset - starts[later]
        if len(members[source]) > len(members[target]):
            target, source, shift = source, target, -shift
        moved = members.pop(source)
        records[moved] = target
        starts[moved] += shift
        members[target] += moved
    for record, rows in enumerate(sorted(members.values(), key=min)):
        records[rows] = record
        starts[rows] -= starts[rows].min()
    return Alignment(records, starts)


def _compute_second_differences(windows: Array) -> Array:
    """Return the second differences along the last axis, with 0 for NaN and for rounding error."""
    differences = np.diff(windows, 2)
    value_range = np.fmax.reduce(windows, axis=-1) - np.fmin.reduce(windows, axis=-1)
    return np.where(np.abs(differences) > ROUNDING_TOLERANCE * value_range[..., None], differences, 0.0)


def _hash_patterns(windows: Array) -> Array:
    """Hash each run of PATTERN_LENGTH quantized ratios of second differences. Linear runs hash to 0."""
    differences = _compute_second_differences(windows)
    first, second = differences[..., :-1], differences[..., 1:]
    sectors = np.rint(np.arctan2(second, first) * ANGLE_SECTOR_COUNT / (2 * np.pi)) % ANGLE_SECTOR_COUNT
    symbols = np.where((first == 0) & (second == 0), 0, 1 + sectors).astype(np.uint64)
    patterns = sliding_window_view(symbols, PATTERN_LENGTH, axis=-1)
    hashes = np.zeros(patterns.shape[:-1], np.uint64)
    for step in range(PATTERN_LENGTH):
        hashes = (hashes + patterns[..., step]) * _HASH_MULTIPLIER
    # An odd factor per signal keeps the patterns of different signals distinct.
    return hashes * (2 * np.arange(windows.shape[1], dtype=np.uint64) + 1)[:, None]


def _propose_overlaps(windows: Array, records: Array) -> Array:
    """Return (earlier row, later row, offset > 0) triples across records, with the most shared patterns first."""
    window_count, _, width = windows.shape
    max_hash = np.iinfo(np.uint64).max // -(-windows.size // MAX_PATTERN_COUNT)
    batches = []
    for first_row in range(0, window_count, WINDOW_BATCH_SIZE):
        hashes = _hash_patterns(windows[first_row : first_row + WINDOW_BATCH_SIZE])
        rows, signals, steps = np.nonzero((hashes > 0) & (hashes <= max_hash))
        batches.append((hashes[rows, signals, steps], first_row + rows, steps))
    hashes, rows, steps = map(np.concatenate, zip(*batches, strict=True))

    # A pattern occurs at a smaller step in a later window, so neighbors in this order are neighbors in time.
    order = np.lexsort((steps, hashes))
    later, earlier, offsets = rows[order][:-1], rows[order][1:], np.diff(steps[order])
    # Offset 0 is excluded: windows that are one template plus different trends or noise are not one record.
    valid = (np.diff(hashes[order]) == 0) & (offsets > 0) & (offsets <= width - 2 - MIN_OVERLAP)
    valid &= records[earlier] != records[later]
    shape = (window_count, window_count, width)
    keys = np.ravel_multi_index((earlier[valid], later[valid], offsets[valid]), shape)
    keys, votes = np.unique(keys, return_counts=True)
    proposals = np.column_stack(np.unravel_index(keys[np.argsort(-votes, kind="stable")], shape))

    by_window = np.argsort(proposals[:, 1], kind="stable")
    sorted_rows = proposals[by_window, 1]
    ranks = np.arange(len(proposals)) - sorted_rows.searchsorted(sorted_rows)
    return proposals[np.sort(by_window[ranks < PROPOSALS_PER_WINDOW])]


def _classify_match(pair: Array, offset: int, min_evidence: float) -> _Match:
    """Test whether the second window of `pair`, shape (2, signal, time), starts `offset` steps into the first."""
    signals, is_exact = [], True
    for earlier, later in zip(*_compute_second_differences(pair), strict=True):
        tail, head = _remove_line(earlier[offset:]), _remove_line(later[:-offset])
        scale = max(tail @ head, 0) / (head @ head) if head.any() else 0.0
        mismatch = _compute_rms(tail - scale * head)
        if mismatch > MAX_RELATIVE_MISMATCH * _compute_rms(tail):
            return _Match.NONE
        is_exact &= mismatch <= EXACT_TOLERANCE * _compute_rms(tail)
        signals.append((earlier, mismatch))
    if not any(_compute_evidence(earlier, offset, mismatch) > min_evidence for earlier, mismatch in signals):
        return _Match.NONE
    return _Match.EXACT if is_exact else _Match.APPROXIMATE


def _compute_evidence(differences: Array, offset: int, mismatch: float) -> float:
    """Estimate the log-likelihood ratio of overlap against chance, for `differences[offset:]` and its `mismatch`."""
    shared = _remove_line(differences[offset:])
    order = min(AUTOREGRESSION_ORDER, len(shared) // 4)
    lagged = sliding_window_view(differences[offset:], order + 1)
    design = np.column_stack([lagged[:, :-1], np.ones(len(lagged))])
    innovations = lagged[:, -1] - design @ np.linalg.lstsq(design, lagged[:, -1])[0]
    if _compute_rms(innovations) <= EXACT_TOLERANCE * _compute_rms(differences[offset:]):
        return 0.0

    # The median ignores spikes and steps, which unrelated windows can have in common.
    median_error = min(np.median(np.abs(innovations)), np.median(np.abs(differences[offset:])))
    prediction_error = min(MEDIAN_TO_RMS * median_error, _compute_periodic_error(differences))
    exact_error = EXACT_TOLERANCE * _compute_rms(innovations)
    prediction_error = max(prediction_error, exact_error / MAX_RELATIVE_MISMATCH)
    if mismatch > MAX_RELATIVE_MISMATCH * prediction_error:
        return 0.0
    evidence = (len(innovations) - order) * np.log(prediction_error / max(mismatch, 1e-3 * exact_error))

    is_new_value = np.diff(np.sort(differences[offset:])) > EQUAL_TOLERANCE * _compute_rms(shared)
    counts = np.bincount(np.r_[0, is_new_value.cumsum()])
    if len(counts) < MIN_DISTINCT_VALUES and counts.max() > 1 and mismatch <= exact_error:
        # Each sample enters 3 second differences, so their entropy counts it up to 3 times.
        evidence = min(evidence, -(counts @ np.log(counts / len(shared))) / 3)
    return float(evidence)


def _compute_periodic_error(x: Array) -> float:
    """Return the lowest RMS difference between `x` and a shifted copy that shares MIN_OVERLAP or more steps."""
    lags = np.arange(1, len(x) - MIN_OVERLAP + 1)
    energy = np.r_[0, np.cumsum(x * x)]
    products = np.correlate(x, x, "full")[len(x) - 1 + lags]
    squared_errors = energy[len(x) - lags] + energy[-1] - energy[lags] - 2 * products
    return float(np.sqrt(max((squared_errors / (len(x) - lags)).min(), 0)))


@cache
def _build_unit_ramp(length: int) -> Array:
    ramp = np.arange(length) - (length - 1) / 2
    return ramp / np.linalg.norm(ramp)


def _remove_line(x: Array) -> Array:
    """Subtract the least-squares line. In second differences, this removes a cubic trend of the window."""
    ramp = _build_unit_ramp(len(x))
    return x - x.mean() - (x @ ramp) * ramp


def _compute_rms(x: Array) -> float:
    return float(np.sqrt(x @ x / len(x)))
