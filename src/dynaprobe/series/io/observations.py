"""Turn a table into observations: one row per series and time, sorted, with every column accounted for."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np
import pandas as pd

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.frequency import Frequency
from dynaprobe.series.io.cells import infer_column_kind
from dynaprobe.series.io.columns import ValueColumns, read_value_columns
from dynaprobe.series.io.daylight_saving import convert_to_standard_time, may_follow_daylight_saving
from dynaprobe.series.io.duplicates import merge_duplicates
from dynaprobe.series.io.identifiers import (
    LabelColumns,
    build_series_names,
    find_id_columns,
    list_distinguishing_columns,
)
from dynaprobe.series.io.options import ReadingOptions
from dynaprobe.series.io.patterns import format_count, format_names
from dynaprobe.series.io.reshaping import reshape_table
from dynaprobe.series.io.row_keys import RowKeys, encode_times
from dynaprobe.series.io.sources import load_table
from dynaprobe.series.io.time_columns import find_times
from dynaprobe.series.io.time_components import drop_annual_averages
from dynaprobe.series.panel import WIDE_LAYOUT, ReadingReport, concatenate_ranges
from dynaprobe.series.time_axis import TimeAxis

MAX_UNPLACED_FRACTION = 0.3


@dataclass(frozen=True)
class Observations:
    """Rows sorted by series and time, without duplicates. The wide array and the panel are both built from them."""

    series_names: list[str] | None  # None for a table without identifiers
    offsets: Array  # (series + 1,): the first row of each series, and the row count
    time_indices: Array  # (row,): indices into `axis`
    axis: TimeAxis  # the distinct times, increasing
    columns: ValueColumns
    source_rows: (
        Array | None
    )  # (row,): each row's index before duplicates were merged; None if there were none
    frequency: Frequency | None  # if an option or the file states it
    report: ReadingReport  # without its notes


def read_observations(
    source: object, name: str, options: ReadingOptions, with_covariates: bool, notes: list[str]
) -> Observations:
    """Load, interpret and sort the rows of `source`, whose `name` the report shows."""
    reshaped = reshape_table(drop_annual_averages(load_table(source, options, notes), notes), options, notes)
    table, options = reshaped.frame, reshaped.options
    kinds = {str(column): infer_column_kind(cells, options.missing) for column, cells in table.items()}
    row_times, time_columns = find_times(table, kinds, options, notes)
    times, axis = (None, None) if row_times is None else encode_times(row_times)
    del row_times
    if times is None:
        notes.append("With no time column, the rows are taken as evenly spaced, oldest first.")

    # Rows without a time take no part in finding the identifiers.
    has_time = slice(None) if times is None or times.codes.min() >= 0 else np.flatnonzero(times.codes >= 0)
    labelled = table.drop(columns=time_columns).iloc[has_time]
    if not len(labelled):
        raise DynaprobeError(
            f'{format_names(time_columns)} holds no time. Set "time_column" to another column.'
        )
    labels = LabelColumns(labelled, kinds, options, times and times[has_time], axis)
    ids, declared_ids = find_id_columns(labels)
    key_roles = dict.fromkeys(time_columns, "time") | dict.fromkeys(ids, "series identifier")
    columns = read_value_columns(reshaped, kinds, key_roles, bool(declared_ids), with_covariates, notes)
    series, names = build_series_names(labels, ids) if ids else (labels.build_series_keys([]), [""])
    if reshaped.layout:
        notes.append(f"Read as a table with {reshaped.layout}.")
    elif ids:
        notes.append(f"Read as a long table, with a series for each {format_names(ids)}.")

    rows = _RowSelection(has_time, series, labels.times or RowKeys(np.arange(len(table)), len(table)))
    if ids and "" in names:
        rows = rows.select(np.flatnonzero(series.codes != names.index("")))
    _check_unplaced_rows(rows, columns, table.index, bool(ids), notes)
    rows, names, axis = _sort_rows(rows, names, axis, columns, bool(ids), notes)
    columns = replace(
        columns, values={column: values[rows.indices] for column, values in columns.values.items()}
    )

    is_first = np.append(True, (np.diff(rows.times.codes) != 0) | (np.diff(rows.series.codes) != 0))
    first_rows = None if is_first.all() else np.flatnonzero(is_first)
    if first_rows is not None:
        columns = merge_duplicates(
            columns,
            first_rows,
            table.index[rows.indices],
            axis[rows.times.codes],
            options.duplicates,
            lambda: list_distinguishing_columns(labels, ids),
            notes,
        )
        rows = rows.select(first_rows)
    row_count = len(rows.series.codes)
    layout = reshaped.layout or ("long table, one row per series and time" if ids else WIDE_LAYOUT)
    report = ReadingReport(
        name, layout, columns.column_roles, columns.targets_inferred, row_count, len(is_first) - row_count
    )
    offsets = np.searchsorted(rows.series.codes, np.arange(len(names) + 1, dtype=np.int32))
    return Observations(
        names if ids else None,
        offsets,
        rows.times.codes,
        axis,
        columns,
        first_rows,
        reshaped.frequency,
        report,
    )


@dataclass(frozen=True)
class _RowSelection:
    """Some rows of the table, in some order, with their keys."""

    indices: Array | slice  # a slice only for all rows in their original order
    series: RowKeys
    times: RowKeys  # the row numbers, if the table has no time

    def select(self, rows: Array | slice) -> Self:
        if isinstance(rows, slice):
            return self
        indices = rows if isinstance(self.indices, slice) else self.indices[rows]
        return replace(self, indices=indices, series=self.series[rows], times=self.times[rows])


def _check_unplaced_rows(
    rows: _RowSelection, columns: ValueColumns, source_index: pd.Index, has_ids: bool, notes: list[str]
) -> None:
    """Note the rows that have values but no time or no series, and refuse a table with many of them."""
    if isinstance(rows.indices, slice):
        return
    is_unplaced = _find_filled_rows(columns)
    filled_count = int(is_unplaced.sum())
    is_unplaced[rows.indices] = False
    if not (count := int(is_unplaced.sum())):
        return
    location = f"{source_index.name} {source_index[is_unplaced.argmax()]}"
    problem = f"{'no time or no series' if has_ids else 'no time'}, the first in {location}"
    if count > max(1, MAX_UNPLACED_FRACTION * filled_count) or count == filled_count:
        raise DynaprobeError(
            f"{format_count(count, 'row')} of {filled_count:,} have {problem}. Complete these rows, or set "
            '"time_column" or "id_column" to another column, or to "none".'
        )
    notes.append(f"Left out {format_count(count, 'row')} with {problem}.")


def _find_filled_rows(columns: ValueColumns) -> Array:
    return reduce(np.logical_or, (~np.isnan(values) for values in columns.values.values()))


def _sort_rows(
    rows: _RowSelection,
    names: list[str],
    axis: TimeAxis | None,
    columns: ValueColumns,
    has_ids: bool,
    notes: list[str],
) -> tuple[_RowSelection, list[str], TimeAxis]:
    """Sort by series, in order of appearance, and by time. Return the rows, the series' names and the times."""
    if _is_descending(rows.times.codes):
        rows = rows.select(np.arange(len(rows.times.codes))[::-1])
        notes.append("Rows run from newest to oldest; they are reversed.")
    if not isinstance(rows.indices, slice):
        series, first_rows = rows.series.renumber()
        rows, names = replace(rows, series=series), [names[code] for code in rows.series.codes[first_rows]]
    if axis is None:
        rows = rows.select(rows.series.compute_order())
        counts = np.bincount(rows.series.codes)
        times = RowKeys(concatenate_ranges(np.zeros_like(counts), counts), int(counts.max()))
        return replace(rows, times=times), names, TimeAxis.from_naive(np.arange(times.size))
    order = rows.series.combine([rows.times]).compute_order()
    if not has_ids and not isinstance(order, slice):
        notes.append("Rows are sorted by time.")
    rows = rows.select(order)
    row_times = None
    if may_follow_daylight_saving(axis):
        is_empty = ~_find_filled_rows(columns)[rows.indices]
        row_times = convert_to_standard_time(
            axis.values[rows.times.codes], rows.series.codes, is_empty, notes
        )
    if row_times is None and np.bincount(rows.times.codes, minlength=rows.times.size).all():
        return rows, names, axis
    times, axis = encode_times(row_times or axis[rows.times.codes])
    rows = replace(rows, times=times).select(np.flatnonzero(times.codes >= 0))
    return rows.select(rows.series.combine([rows.times]).compute_order()), names, axis


def _is_descending(codes: Array) -> bool:
    return bool(np.count_nonzero(codes[1:] < codes[:-1]) > 9 * np.count_nonzero(codes[1:] > codes[:-1]))
