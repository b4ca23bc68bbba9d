"""Arrange observations as one array of shape (time, channel), without inserting rows."""

from dataclasses import replace

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.series.gaps import classify_steps, find_irregular_steps
from dynaprobe.series.io import options
from dynaprobe.series.io.observations import Observations
from dynaprobe.series.io.patterns import format_count, format_names
from dynaprobe.series.io.regular_grid import estimate_frequency
from dynaprobe.series.panel import build_channel_array, join_channel_names
from dynaprobe.series.time_axis import TimeAxis

MIN_STEPS_FOR_SEPARATE_CLOCK = 10


def pivot_observations(observations: Observations, notes: list[str]) -> xr.DataArray:
    """Return the result of `read_series`."""
    columns, names = observations.columns.values, observations.series_names
    missing_count = sum(int(np.count_nonzero(np.isnan(values))) for values in columns.values())
    if names is None:
        times, channels, rows = observations.axis, list(columns), observations.source_rows
        options.check_size(len(times.values) * len(channels))
        wide = np.stack(list(columns.values()), axis=1)
    else:
        positions, times = _build_shared_axis(observations, notes)
        channels, rows, offsets = join_channel_names(names, list(columns)), None, observations.offsets
        options.check_size(len(times.values) * len(channels))
        wide = np.full((len(times.values), len(names), len(columns)), np.nan)
        series = np.repeat(np.arange(len(names), dtype=np.int32), np.diff(offsets))
        for index, values in enumerate(columns.values()):
            wide[positions, series, index] = values
        if observations.report.targets_inferred:
            notes.append(
                f'The columns {format_names(columns)} are all read as targets. Set "target" or "columns" to choose.'
            )
        # The time before a series starts and after it ends is not missing from it.
        spans = positions[offsets[1:] - 1] - positions[offsets[:-1]] + 1
        missing_count += int(spans.sum() - len(positions)) * len(columns)
    _note_gaps(times, notes)
    if missing_count:
        notes.append(f"Found {format_count(missing_count, 'missing value')}; none is filled.")
    rows = np.arange(len(wide)) if rows is None else rows
    report = replace(observations.report, notes=tuple(notes))
    return build_channel_array(
        wide.reshape(len(wide), -1),
        times,
        channels,
        rows,
        missing_count,
        estimate_frequency(observations)[0],
        report,
    )


def _note_gaps(times: TimeAxis, notes: list[str]) -> None:
    steps = classify_steps(times.values, times.clock)
    if gap_count := int(steps.gaps.sum()):
        first = times[:-1][steps.gaps][:1].to_source_index()[0]
        notes.append(
            f"Found {format_count(gap_count, 'gap')} in time, the first after {first}; none is filled."
        )
    if closure_count := int(steps.closures.sum()):
        notes.append(
            f"Took {format_count(closure_count, 'break')} as nights, weekends or holidays, not as gaps."
        )


def _build_shared_axis(observations: Observations, notes: list[str]) -> tuple[Array, TimeAxis]:
    """Return each row's index on a time axis for all series, and that axis."""
    indices, axis, offsets = observations.time_indices, observations.axis, observations.offsets
    size = len(axis.values) * (len(offsets) - 1) * len(observations.columns.values)
    if size <= options.MAX_VALUE_COUNT and not _are_interleaved(indices, axis, offsets):
        return indices, axis
    # On the union of different clocks, each series would have a missing value at every time of the others.
    notes.append("The series do not share a clock, so time counts the steps from each one's start.")
    series_times = np.split(axis.values[indices], offsets[1:-1])
    positions = np.concatenate(
        [np.append(0, np.cumsum(1 + classify_steps(times).gaps)) for times in series_times]
    )
    return positions, TimeAxis.from_naive(np.arange(positions.max() + 1))


def _are_interleaved(indices: Array, axis: TimeAxis, offsets: Array) -> bool:
    """Return whether the series have different clocks, as opposed to one clock on which some have no row."""
    step_counts = np.diff(offsets) - 1
    skips = np.diff(indices, append=indices[-1:])
    skips[offsets[1:] - 1] = 0
    adjacent_counts = np.add.reduceat(skips == 1, offsets[:-1], dtype=np.int32)
    for series in np.flatnonzero((adjacent_counts == 0) & (step_counts >= MIN_STEPS_FOR_SEPARATE_CLOCK)):
        if (
            find_irregular_steps(np.diff(axis.values[indices[offsets[series] : offsets[series + 1]]])).mean()
            < 0.2
        ):
            return True
    if 2 * adjacent_counts.sum() >= step_counts.sum():
        return False
    # Intermittent sales skip most times too, but their union is regular, and their commonest step is one.
    return bool(
        np.bincount(skips)[1:].argmax() > 0 or find_irregular_steps(np.diff(axis.values)).mean() > 0.3
    )
