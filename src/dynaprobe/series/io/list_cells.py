"""Reshape a table with a row per series and list cells, as GluonTS, fev and Monash files have."""

from dataclasses import replace

import numpy as np
import pandas as pd

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.frequency import Frequency, parse_frequency
from dynaprobe.series.io.cells import infer_column_kind
from dynaprobe.series.io.objects import deduplicate_names
from dynaprobe.series.io.options import NO_COLUMN, ReadingOptions, check_size, validate_column_names
from dynaprobe.series.io.patterns import (
    TIME_NAMES,
    canonicalize_name,
    format_count,
    format_names,
    has_time_word,
    is_target_name,
)
from dynaprobe.series.io.source_table import SourceTable, build_long_table, choose_row_names
from dynaprobe.series.io.time_columns import find_times
from dynaprobe.series.panel import concatenate_ranges

START_NAMES = ("start", "start_timestamp", "start_time", "start_date")
FREQUENCY_NAMES = ("freq", "frequency")


def has_lists(column: pd.Series) -> bool:
    return isinstance(next(iter(column.dropna()), None), list | tuple | np.ndarray)


def has_series_in_lists(table: pd.DataFrame, names: list[str], options: ReadingOptions) -> bool:
    """Return False for a table with a row per date, whose lists are attributes such as tags."""
    if any(is_target_name(name) or has_time_word(name) or name in options.value_columns for name in names):
        return True
    scalars = (name for name in table if name not in names and canonicalize_name(name) not in START_NAMES)
    return not any(infer_column_kind(table[name], ()) == "date" for name in scalars)


def explode_lists(
    table: pd.DataFrame,
    names: list[str],
    options: ReadingOptions,
    frequency: Frequency | None,
    notes: list[str],
) -> SourceTable:
    """Reshape a table with list cells, as GluonTS, fev and the .tsf reader produce."""
    lists = {key: cells for name in names for key, cells in _split_nested_lists(table[name]).items()}
    sizes = {name: np.array(list(map(len, cells))) for name, cells in lists.items()}
    time_name = next((name for name in lists if name in options.time_column), None)
    if not options.time_column:
        dates = (
            name for name, cells in lists.items() if infer_column_kind(pd.Series(cells[0]), ()) == "date"
        )
        time_name = next(dates, next((name for name in lists if canonicalize_name(name) in TIME_NAMES), None))
    reference = time_name or next((name for name in lists if is_target_name(name)), None)
    reference = reference or max(lists, key=lambda name: sizes[name].sum())
    static = [name for name in lists if "static" in name or sizes[name].max() * 2 < sizes[reference].min()]
    if static := [name for name in static if name not in options.value_columns and not is_target_name(name)]:
        notes.append(f"Left out list columns that are not series in time: {format_names(static)}.")
    lists = {name: cells for name, cells in lists.items() if name not in static}
    lengths = np.max([sizes[name] for name in lists], axis=0, initial=0)
    for name in lists:
        # A covariate may extend past the target. Any other difference leaves the alignment unknown.
        is_misaligned = sizes[name] != sizes[reference] if time_name else sizes[name] < sizes[reference]
        if is_misaligned.any():
            row = is_misaligned.argmax()
            raise DynaprobeError(
                f'Column "{name}", {table.index.name} {table.index[row]}, holds {sizes[name][row]:,} values, but '
                f'"{reference}" holds {sizes[reference][row]:,}. Pad the shorter list with missing values.'
            )
    if not lengths.all():
        notes.append(f"Left out {format_count(int(np.count_nonzero(lengths == 0)), 'row')} with empty lists.")
    check_size(int(lengths.sum()) * (len(lists) - bool(time_name)))
    columns = {name: _concatenate_lists(cells, sizes[name], lengths) for name, cells in lists.items()}
    labels = table.drop(columns=names)
    if time_name is None:
        time_name = deduplicate_names([*table.columns, "time"])[-1]
        columns[time_name], frequency = _generate_list_times(labels, lengths, options, frequency, notes)
        labels = labels[
            [name for name in labels if canonicalize_name(name) not in (*START_NAMES, *FREQUENCY_NAMES)]
        ]
        options = replace(options, time_format=None)
    labels, ids = choose_row_names(labels, options, notes, [])
    return build_long_table(
        labels, ids, lengths, columns, time_name, options, "one row per series, with list cells", frequency
    )


def _split_nested_lists(column: pd.Series) -> dict[str, list[Array]]:
    """Return the cells as 1-D arrays. A column of (feature, time) lists becomes "name/0", "name/1", ..."""
    cells = [cell if isinstance(cell, list | tuple | np.ndarray) else () for cell in column]
    nested = [len(cell) > 0 and isinstance(cell[0], list | tuple | np.ndarray) for cell in cells]
    if not any(nested):
        return {str(column.name): [np.asarray(cell) for cell in cells]}
    feature_count = len(cells[nested.index(True)])
    for number, cell, is_nested in zip(column.index, cells, nested, strict=True):
        if not is_nested or len(cell) != feature_count or any(np.ndim(feature) != 1 for feature in cell):
            raise DynaprobeError(
                f'Column "{column.name}", {column.index.name} {number}, does not hold {feature_count} lists of '
                "values. Give each series an array of the shape (feature, time), with the same features."
            )
    return {
        f"{column.name}/{index}": [np.asarray(cell[index]) for cell in cells]
        for index in range(feature_count)
    }


def _concatenate_lists(cells: list[Array], sizes: Array, lengths: Array) -> pd.Series:
    """Concatenate the cells, each padded with missing values to its length."""
    values = pd.Series(np.concatenate([cell for cell in cells if len(cell)] or [np.empty(0)])).infer_objects()
    if (sizes == lengths).all():
        return values
    return values.set_axis(concatenate_ranges(lengths.cumsum() - lengths, sizes)).reindex(
        range(lengths.sum())
    )


def _generate_list_times(
    labels: pd.DataFrame,
    lengths: Array,
    options: ReadingOptions,
    frequency: Frequency | None,
    notes: list[str],
) -> tuple[Array, Frequency | None]:
    """Return each value's time from its series' start and the frequency, or its step number if one is unknown."""
    names = {canonicalize_name(name): name for name in labels}
    start_name = next((names[name] for name in START_NAMES if name in names), None)
    if options.time_column:
        named = [name for name in options.time_column if name != NO_COLUMN]
        start_name = next(iter(validate_column_names(named, labels.columns, "time_column")), None)
    aliases = [
        alias for name in FREQUENCY_NAMES if name in names for alias in labels[names[name]].dropna().unique()
    ]
    if start_name and isinstance(labels[start_name].dtype, pd.PeriodDtype):
        aliases = aliases or [labels[start_name].array.freqstr]
    if frequency is None and len(aliases) > 1:
        raise DynaprobeError(
            f"Its series have the frequencies {format_names(aliases)}. Save one file per frequency."
        )
    frequency = frequency or next((parse_frequency(str(alias)) for alias in aliases), None)
    starts = None
    if start_name:
        kinds = {start_name: infer_column_kind(labels[start_name], ())}
        starts, _ = find_times(
            labels[[start_name]], kinds, replace(options, time_column=(start_name,)), notes
        )
    if starts is not None and frequency is not None and not pd.isna(starts.clock).any():
        grids = {
            start: frequency.generate_times(np.array([start], starts.clock.dtype), length)
            for start, length in pd.Series(lengths).groupby(starts.clock).max().items()
        }
        series_starts = pd.Series(starts.clock)
        return np.concatenate(
            [grids[start][:size] for start, size in zip(series_starts, lengths, strict=True)]
        ), frequency
    if starts is not None:
        cause = (
            'states no frequency. Set "frequency" to get dates'
            if frequency is None
            else "lacks some start times"
        )
        notes.append(
            f"The first series starts at {starts[:1].to_source_index()[0]}. Time counts the steps from each "
            f"series' start, because the file {cause}."
        )
    return concatenate_ranges(np.zeros_like(lengths), lengths), frequency
