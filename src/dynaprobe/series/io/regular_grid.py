"""Build a panel from observations: put each series on the regular time grid, with NaN where it has no row."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.frequency import Frequency, add_closures, infer_frequency
from dynaprobe.series.io.observations import Observations
from dynaprobe.series.io.options import FillPolicy, check_size
from dynaprobe.series.io.patterns import format_count, format_names
from dynaprobe.series.panel import Panel, concatenate_ranges, find_true_ranges
from dynaprobe.series.time_axis import TimeAxis

MAX_SAMPLED_STEPS = 500_000
STEP_JITTER = 0.25
MAX_OFF_GRID_FRACTION = 0.1
# A grid may have this many steps, or this many per observed time. More suggests a mistyped date.
FREE_GRID_STEPS, MAX_GRID_STEPS_PER_TIME = 100_000, 100


def build_panel(observations: Observations, fill: FillPolicy | None, notes: list[str]) -> Panel:
    frequency = _find_frequency(observations, notes)
    return _assemble_panel(
        observations, frequency, *_compute_grid_indices(observations, frequency), fill, notes
    )


def build_ungridded_panel(observations: Observations, notes: list[str]) -> Panel:
    """Return a panel of the rows at their own times, which serves only to describe them."""
    indices = observations.time_indices
    frequency = estimate_frequency(observations)[0]
    return _assemble_panel(
        observations, frequency, np.arange(len(indices)), observations.axis[indices], None, notes
    )


def _assemble_panel(
    observations: Observations,
    frequency: Frequency,
    positions: Array,
    axis: TimeAxis,
    fill: FillPolicy | None,
    notes: list[str],
) -> Panel:
    """Build the panel, given each row's index into `axis` in `positions`."""
    columns, offsets = observations.columns, observations.offsets
    # A series runs from its first to its last observed target, and on through its known covariates.
    firsts, stops = find_true_ranges(_find_observed_rows(observations, columns.targets), offsets)
    names = np.array(observations.series_names or [observations.report.source], object)
    if not (is_observed := stops > firsts).all():
        notes.append(f"Left out series without any target value: {format_names(names[~is_observed])}.")
    ends = stops
    if columns.known_covariates:
        ends = np.maximum(
            stops, find_true_ranges(_find_observed_rows(observations, columns.known_covariates), offsets)[1]
        )
    firsts, stops, ends = firsts[is_observed], stops[is_observed], ends[is_observed]
    starts = positions[firsts].astype(int)
    lengths, row_counts = positions[stops - 1] - starts + 1, positions[ends - 1] - starts + 1
    source_count, row_count = int((ends - firsts).sum()), int(row_counts.sum())
    check_size(row_count * len(columns.values))
    if trimmed_count := int(np.diff(offsets)[is_observed].sum()) - source_count:
        notes.append(
            f"Left out {format_count(trimmed_count, 'row')} before the first or after the last target value."
        )

    panel_offsets = np.append(0, row_counts.cumsum())
    sources = slice(None) if source_count == len(positions) else concatenate_ranges(firsts, ends - firsts)
    destinations = None
    if row_count > source_count:
        destinations = positions[sources] + np.repeat(panel_offsets[:-1] - starts, ends - firsts)
        notes.append(f"Inserted {format_count(row_count - source_count, 'time step')} that had no row.")

    def stack_columns(column_names: list[str]) -> Array:
        if destinations is None and len(column_names) == 1:
            return columns.values[column_names[0]][sources][None]
        stacked = np.full((len(column_names), row_count), np.nan)
        for row, name in zip(stacked, column_names, strict=True):
            row[slice(None) if destinations is None else destinations] = columns.values[name][sources]
        return stacked

    targets = stack_columns(columns.targets)
    filled_count = _fill_targets(targets, panel_offsets, fill, notes)
    return Panel(
        series_names=names[is_observed],
        offsets=panel_offsets,
        lengths=lengths,
        starts=starts,
        axis=axis,
        targets=targets,
        past_covariates=stack_columns(columns.past_covariates),
        known_covariates=stack_columns(columns.known_covariates),
        target_names=tuple(columns.targets),
        past_covariate_names=tuple(columns.past_covariates),
        known_covariate_names=tuple(columns.known_covariates),
        categories=columns.categories,
        frequency=frequency,
        report=replace(
            observations.report,
            inserted_step_count=row_count - source_count,
            filled_value_count=filled_count,
            notes=tuple(notes),
        ),
    )


def _find_observed_rows(observations: Observations, names: list[str]) -> Array:
    is_missing = np.ones(len(observations.time_indices), bool)
    for name in names:
        is_missing &= np.isnan(observations.columns.values[name])
    return ~is_missing


def _fill_targets(targets: Array, offsets: Array, fill: FillPolicy | None, notes: list[str]) -> int:
    """Note and fill the missing values between each target's first and last value. Return the filled count."""
    missing_count = 0
    for values in targets:
        if (is_missing := np.isnan(values)).any():
            firsts, stops = find_true_ranges(~is_missing, offsets)
            rows = np.flatnonzero(is_missing)
            series = np.searchsorted(offsets, rows, side="right") - 1
            rows = rows[(rows >= firsts[series]) & (rows < stops[series])]
            missing_count += len(rows)
            if fill:
                values[rows] = 0
    missing = format_count(missing_count, "missing target value")
    if missing_count:
        advice = 'none is filled. If they mean zero, as in sales data, set "fill" to zero'
        notes.append(f"Filled {missing} with zero." if fill else f"Found {missing}; {advice}.")
    return missing_count if fill else 0


def estimate_frequency(observations: Observations) -> tuple[Frequency, Array, Array]:
    """Return the stated or inferred frequency, a sample of rows, and the time from each to its series' next row."""
    indices, axis, stated = observations.time_indices, observations.axis, observations.frequency
    step_count = len(indices) - 1
    rows = np.arange(min(step_count, MAX_SAMPLED_STEPS))
    if step_count > MAX_SAMPLED_STEPS:
        # A fixed stride could always select the same weekday.
        rows = np.sort(np.random.default_rng(0).integers(step_count, size=MAX_SAMPLED_STEPS))
    rows = rows[~np.isin(rows + 1, observations.offsets)]
    elapsed = axis.values[indices[rows + 1]] - axis.values[indices[rows]]
    if stated is not None and axis.values.dtype.kind == "M":
        frequency = stated
    elif stated is not None:
        frequency = replace(stated, increment=infer_frequency(elapsed).increment)
    else:
        frequency = add_closures(infer_frequency(elapsed), axis.clock)
    return frequency, rows, elapsed


def _find_frequency(observations: Observations, notes: list[str]) -> Frequency:
    """Return the frequency, after checking that the times fit it."""
    frequency, rows, elapsed = estimate_frequency(observations)
    indices, axis = observations.time_indices, observations.axis
    steps = frequency.count_steps(elapsed)
    is_off_grid = np.abs(steps - np.maximum(steps.round(), 1)) > STEP_JITTER
    if is_off_grid.any():
        row = rows[is_off_grid.argmax()]
        example = " to ".join(map(str, axis[indices[row : row + 2]].to_source_index()))
        problem = (
            f"{is_off_grid.mean():.1%} of the steps, such as {example}, do not fit the grid ({frequency})"
        )
        if is_off_grid.mean() > MAX_OFF_GRID_FRACTION:
            raise DynaprobeError(
                f'{problem}. Resample the data, set "frequency", or set "time_column" to "none" to take the rows '
                "as evenly spaced."
            )
        notes.append(f"{problem}; each is rounded to a whole number of steps, at least one.")
    if frequency.closed_slots:
        notes.append("Regular closures, such as weekends and nights, are not gaps and get no rows.")
    return frequency


def _compute_grid_indices(observations: Observations, frequency: Frequency) -> tuple[Array, TimeAxis]:
    """Return each row's index on the grid, and the grid: a shared one, or else each series' own in sequence."""
    indices, axis = observations.time_indices, observations.axis
    steps = frequency.count_steps(np.diff(axis.values))
    if len(observations.offsets) == 2 or ((steps >= 1 - STEP_JITTER).all() and not _is_too_sparse(steps)):
        positions, grid = _insert_missing_times(axis, frequency)
        return (indices if len(grid.values) == len(positions) else positions[indices]), grid
    series_positions, grids, grid_size = [], [], 0
    for first, stop in pairwise(observations.offsets):
        positions, grid = _insert_missing_times(axis[indices[first:stop]], frequency)
        series_positions.append(positions + grid_size)
        grids.append(grid)
        check_size(grid_size := grid_size + len(grid.values))
    values, clock = (
        np.concatenate([grid.values for grid in grids]),
        np.concatenate([grid.clock for grid in grids]),
    )
    return np.concatenate(series_positions), replace(axis, values=values, clock=clock)


def _is_too_sparse(steps: Array) -> bool:
    return bool(steps.sum() > max(FREE_GRID_STEPS, MAX_GRID_STEPS_PER_TIME * len(steps)))


def _insert_missing_times(times: TimeAxis, frequency: Frequency) -> tuple[Array, TimeAxis]:
    """Return the index of each of the increasing `times` on the grid through them, and that grid."""
    steps = frequency.count_steps(np.diff(times.values))
    if not len(steps) or steps.max() < 1.5:
        return np.arange(len(times.values)), times
    if _is_too_sparse(steps):
        before, after = times[steps.argmax() : steps.argmax() + 2].to_source_index()
        raise DynaprobeError(
            f"The gap from {before} to {after} spans {steps.max():,.0f} steps ({frequency}), far more than the "
            'data has rows. Correct these times, remove one side of the gap, or set "time_column" to "none".'
        )
    counts = np.append(np.maximum(steps.round(), 1), 1).astype(int)
    previous, shifts = (
        np.repeat(np.arange(len(counts)), counts),
        concatenate_ranges(np.zeros_like(counts), counts),
    )
    values, utc_offsets = frequency.shift(times.values[previous], shifts), times.clock - times.values
    clock = values + utc_offsets[previous]
    # The clocks may change during a closure, so a time must be open at the offsets of both its neighbors.
    later_clock = values + utc_offsets[np.minimum(previous + 1, len(counts) - 1)]
    keep_mask = (shifts == 0) | (frequency.is_open(clock) & frequency.is_open(later_clock))
    return np.flatnonzero(shifts[keep_mask] == 0), replace(
        times, values=values[keep_mask], clock=clock[keep_mask]
    )
