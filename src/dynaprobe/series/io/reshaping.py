"""Reshape tables that have a row per series, per year or per day into long tables."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.frequency import DAY, Frequency, parse_frequency
from dynaprobe.series.io.cells import infer_column_kind
from dynaprobe.series.io.list_cells import explode_lists, has_lists, has_series_in_lists
from dynaprobe.series.io.missing_codes import SENTINELS
from dynaprobe.series.io.numbers import read_numbers
from dynaprobe.series.io.objects import deduplicate_names
from dynaprobe.series.io.options import NO_COLUMN, ReadingOptions, check_size, validate_column_names
from dynaprobe.series.io.patterns import (
    MONTH_NAME,
    MONTHS,
    TIME_NAMES,
    UNNAMED,
    canonicalize_name,
    classify_cell,
    format_count,
    format_names,
    has_time_word,
    is_year_sequence,
)
from dynaprobe.series.io.source_table import SourceTable, build_long_table, choose_row_names
from dynaprobe.series.io.time_columns import find_times
from dynaprobe.series.panel import concatenate_ranges

MIN_STEP_COLUMNS, MIN_CERTAIN_STEP_COLUMNS = 4, 10
HOUR_NAME = re.compile(r"(h|hh|hr|he|hour)[_ ]?\d\d?", re.I)
MIDNIGHT = re.compile(r"0?0:00(:00)?")
PERIOD_NAME = re.compile(r"(?:Y|YR|FY|X)?((?:1[789]|20)\d\d(?:\d\d){0,2})(?: \[.*\])?")
PERIODS_OF_YEAR = {"month": MONTHS, "quarter": ["q1", "q2", "q3", "q4"]}
STEP_PREFIX = re.compile(r"(d|day|w|week|month|period|step)[_ ]?\d+", re.I)


def reshape_table(table: pd.DataFrame, options: ReadingOptions, notes: list[str]) -> SourceTable:
    frequency = parse_frequency(options.frequency) if options.frequency else None
    objects = [name for name, dtype in table.dtypes.items() if dtype == "O"]
    list_columns = [name for name in objects if has_lists(table[name])]
    list_columns = list_columns if list_columns and has_series_in_lists(table, list_columns, options) else []
    # Cells of other nested types are not hashable. As text, their columns are left out like any other text.
    nested = [
        name
        for name in objects
        if name not in list_columns and pd.api.types.infer_dtype(table[name]).startswith("mixed")
    ]
    if nested:
        table = table.assign(
            **{name: table[name].map(str, na_action="ignore").astype("str") for name in nested}
        )
    if list_columns:
        return explode_lists(table, list_columns, options, frequency, notes)
    if clocks := _find_clock_header(table, options):
        frame = _melt_days(table, clocks, options)
        if options.time_column:
            options = replace(options, time_column=(*options.time_column, frame.columns[-2]))
        return SourceTable(
            frame,
            options,
            "one row per day, one column per time of day",
            tuple(frame.columns[:-2]),
            frequency,
        )
    if (frame := _melt_months(table, options)) is not None:
        options = replace(options, time_column=(frame.columns[-2],))
        return SourceTable(frame, options, "one row per month, one column per day", frequency=frequency)
    if time_names := _find_time_header(table, options):
        return _melt_series_rows(table, time_names, options, frequency, notes)
    names = [canonicalize_name(name) for name in table.columns]
    firsts = (
        range(names.index("year") + 1, len(names))
        if "year" in names and len(options.time_column) != 1
        else ()
    )
    for first, (period, labels) in product(firsts, PERIODS_OF_YEAR.items()):
        if [name.replace("qtr", "q")[:3] for name in names[first : first + len(labels)]] == labels:
            frame = _melt_years(table, first, period, options, notes)
            return SourceTable(
                frame, options, f"one row per year, one column per {period}", frequency=frequency
            )
    return SourceTable(table, options, frequency=frequency)


def _read_matrix(table: pd.DataFrame, options: ReadingOptions) -> Array:
    """Return the numbers of all columns of `table`, shape (row, column)."""
    return np.stack(list(read_numbers(table, options).values()), axis=1)


def _find_clock_header(table: pd.DataFrame, options: ReadingOptions) -> dict[str, str]:
    """Return the time of day of each column that is named by one, if each row is a day."""
    clocks = {name: name for name in table.columns if classify_cell(name) == "clock"}
    is_ambiguous = False
    if len(clocks) >= MIN_STEP_COLUMNS:
        # A day of interval ends closes at midnight.
        if MIDNIGHT.fullmatch(last := list(clocks)[-1]):
            clocks[last] = "24:00"
    else:
        hours = _find_numbered_columns([name for name in table.columns if HOUR_NAME.fullmatch(name)])
        is_daily = options.frequency and (parse_frequency(options.frequency).seconds or 0) >= DAY
        if not hours and not is_daily:
            hours = _find_numbered_columns([name for name in table.columns if re.fullmatch(r"\d\d?", name)])
            is_ambiguous = not options.frequency
        minutes = range(0, 1440, 1440 // len(hours)) if len(hours) in (24, 48) else ()
        clocks = {
            name: f"{minute // 60}:{minute % 60:02}" for name, minute in zip(hours, minutes, strict=False)
        }
    if not clocks or set(options.value_columns) & set(clocks) or options.time_column == (NO_COLUMN,):
        return {}
    dates, _ = _find_row_dates(table.drop(columns=list(clocks)), options)
    days = np.unique(dates[~np.isnat(dates)])
    if not len(days) or (days != days.astype("datetime64[D]")).any():
        return {}
    if not is_ambiguous:
        return clocks
    if np.timedelta64(1, "D") in np.diff(days):
        raise DynaprobeError(
            f'Each row is a day, and the {len(clocks)} columns "{hours[0]}" to "{hours[-1]}" may be times of day or '
            f'separate series. Set "frequency" to "{1440 // len(clocks)}min" if they are times of day, and to "D" if '
            "they are series."
        )
    return {}


def _find_row_dates(labels: pd.DataFrame, options: ReadingOptions) -> tuple[Array, list[str]]:
    """Return each row's local date and time, or NaT if the rows are not dated, and the columns that hold it."""
    kinds = {name: infer_column_kind(labels[name], options.missing) for name in labels}
    times, time_names = find_times(labels, kinds, options, [])
    if times is None or times.values.dtype.kind != "M":
        return np.full(len(labels), "NaT", "datetime64[us]"), []
    return times.clock, time_names


def _melt_months(table: pd.DataFrame, options: ReadingOptions) -> pd.DataFrame | None:
    """If each row is a month and each of 31 numbered columns a day, return them as a date and a value per row.

    The evidence is that the days which a month lacks, such as April 31, hold no value other than 0 or a sentinel.
    """
    day_names = _find_numbered_columns(list(table.columns))
    if len(day_names) != 31 or set(options.value_columns) & set(day_names):
        return None
    labels = table.drop(columns=day_names)
    times, time_names = _find_row_dates(labels, options)
    months = times.astype("datetime64[M]")[:, None]
    dates = months + np.arange(31) * np.timedelta64(1, "D")
    is_invalid = dates >= months + np.timedelta64(1, "M")
    if not is_invalid.any() or (times > months[:, 0]).any():
        return None
    check_size(dates.size)
    values = _read_matrix(table[day_names], options)
    if (np.nan_to_num(values[is_invalid]) != 0).any() and not np.isin(values[is_invalid], SENTINELS).all():
        return None
    labels = labels.drop(columns=time_names).iloc[np.nonzero(~is_invalid)[0]]
    date_name, value_name = deduplicate_names([*labels.columns, "date", "value"])[-2:]
    return labels.assign(
        **{date_name: dates[~is_invalid].astype("datetime64[us]"), value_name: values[~is_invalid]}
    )


def _melt_days(table: pd.DataFrame, clocks: dict[str, str], options: ReadingOptions) -> pd.DataFrame:
    """Stack the columns of `clocks`, and append their times of day and their values as the last two columns."""
    check_size(len(table) * len(clocks))
    values = _read_matrix(table[list(clocks)], options)
    labels = table.drop(columns=list(clocks)).iloc[np.repeat(np.arange(len(table)), len(clocks))]
    clock_name, value_name = deduplicate_names([*labels.columns, "time of day", "value"])[-2:]
    return labels.assign(
        **{clock_name: np.tile(list(clocks.values()), len(table)), value_name: values.ravel()}
    )


def _find_time_header(table: pd.DataFrame, options: ReadingOptions) -> list[str]:
    """Return the columns whose names are dates, years or step numbers, if each row is a series."""
    names = [name for name in table.columns if not UNNAMED.fullmatch(name)]
    dates = [name for name in names if classify_cell(name) == "date"]
    numerals = [name for name in names if PERIOD_NAME.fullmatch(name)]
    first_kinds = set(map(classify_cell, map(str, table.iloc[:1].to_numpy().ravel())))
    has_time_name = any(canonicalize_name(name) in TIME_NAMES for name in names)
    # Beside a column of dates, numbers such as 201234 name sensors.
    has_periods = is_year_sequence(numerals) or (_parse_period_names(numerals) and "date" not in first_kinds)
    if has_periods and not has_time_name and "text" in first_kinds:
        dates = numerals
    if set(options.time_column) & {NO_COLUMN, *names}:
        return []
    if len(dates) >= max(3, len(table.columns) / 2):
        return dates
    months = [name for name in names if re.fullmatch(MONTH_NAME, name, re.I)]
    # Summaries may stand beside the steps, so names such as "W1" need not fill the header.
    numbered = _find_numbered_columns(names) or _find_numbered_columns(
        list(filter(STEP_PREFIX.fullmatch, names))
    )
    if len(months) == len(MONTHS) and not has_time_name:
        numbered = months
    if options.time_column or options.id_column == (NO_COLUMN,) or not numbered:
        return []
    # The M4 and M5 files number the steps across the header. In M4, the identifier column is V1.
    steps = numbered[infer_column_kind(table[numbered[0]], options.missing) not in ("number", "missing") :]
    labels = [
        name
        for name in table.columns.difference(steps, sort=False)
        if name in names or name == table.columns[0]
    ]
    kinds = {name: infer_column_kind(table[name], options.missing) for name in labels}
    if set(options.value_columns) & set(steps) or {"date", "clock"} & set(kinds.values()):
        return []
    is_long = len(steps) >= MIN_CERTAIN_STEP_COLUMNS
    if is_long and set(labels) & set(names) and STEP_PREFIX.fullmatch(steps[-1]) and not has_time_name:
        return steps
    text = [name for name in labels if kinds[name] == "text" or name in options.id_column]
    is_row_key = bool(text) and not table[text].duplicated().any()
    if is_row_key and not options.id_column and (has_time_name or any(map(has_time_word, text))):
        return []
    if is_row_key and not (is_long or options.id_column or text[0] in numbered):
        raise DynaprobeError(
            f'Column "{text[0]}" names each row, and the header counts up to "{steps[-1]}", so each row may be a '
            'series. If so, name that column in "id_column". If each column is a series, set "time_column" to "none".'
        )
    return steps if is_row_key else []


def _parse_period_names(names: list[str]) -> list[int]:
    """Return the years, or the increasing numbers such as 202401, that all `names` spell. Otherwise return []."""
    digits = [match[1] for match in map(PERIOD_NAME.fullmatch, names) if match]
    numbers = list(map(int, digits))
    is_compact = len(digits) >= MIN_STEP_COLUMNS and set(map(len, digits)) in ({6}, {8})
    is_valid = is_year_sequence(digits) or (is_compact and numbers == sorted(set(numbers)))
    return numbers if is_valid and len(digits) == len(names) else []


def _find_numbered_columns(names: list[str]) -> list[str]:
    """Return the largest group of names with one prefix and consecutive numbers, in order, if it fills the header."""
    groups: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for match in filter(None, map(re.compile(r"(\D*)(\d{1,9})").fullmatch, names)):
        groups[match[1]][int(match[2])] = match[0]
    group = max(groups.values(), key=len, default={})
    if len(group) < max(MIN_STEP_COLUMNS, len(names) / 2) or max(group) - min(group) >= len(group):
        return []
    return [group[number] for number in sorted(group)]


def _melt_series_rows(
    table: pd.DataFrame,
    time_names: list[str],
    options: ReadingOptions,
    frequency: Frequency | None,
    notes: list[str],
) -> SourceTable:
    is_dated, periods = classify_cell(time_names[0]) == "date", _parse_period_names(time_names)
    check_size(len(table) * len(time_names))
    values = _read_matrix(table[time_names], options)
    labels, is_empty = table.drop(columns=time_names), np.isnan(values).all(axis=1)
    if is_empty.all():
        raise DynaprobeError("All its series are empty. Pass series with at least one value.")
    if is_empty.any():
        location = f"{table.index.name} {table.index[is_empty.argmax()]}"
        notes.append(
            f"Left out {format_count(int(is_empty.sum()), 'row')} without values, the first in {location}."
        )
        labels, values = labels[~is_empty], values[~is_empty]
    # Under dates, the leading columns together name a series, as a country and an indicator do.
    leading_count = table.columns.get_loc(time_names[0]) if is_dated or periods else 0
    labels, ids = choose_row_names(labels, options, notes, list(labels.columns[:leading_count]))
    if options.columns:
        names = labels[ids].astype("str").fillna("").agg("/".join, axis="columns")
        is_selected = names.isin(validate_column_names(options.columns, names.tolist(), "columns")).to_numpy()
        labels, values = labels[is_selected], values[is_selected]
    lengths = np.full(len(values), len(time_names))
    times = np.array(periods) if periods else np.arange(len(time_names))
    if not (is_dated or periods):
        # A shorter series is padded with empty cells.
        lengths -= np.isnan(values)[:, ::-1].argmin(axis=1)
    steps = concatenate_ranges(np.zeros_like(lengths), lengths)
    columns = {
        "time": pd.Categorical.from_codes(steps, time_names) if is_dated else times[steps],
        "value": values[np.arange(len(time_names)) < lengths[:, None]],
    }
    options = replace(options, columns=(), time_format=options.time_format if is_dated else None)
    layout = f'one row per series, with the times "{time_names[0]}" to "{time_names[-1]}" in the header'
    return build_long_table(labels, ids, lengths, columns, "time", options, layout, frequency)


def _melt_years(
    table: pd.DataFrame, first: int, period: str, options: ReadingOptions, notes: list[str]
) -> pd.DataFrame:
    """Stack the columns of a year's months or quarters, which start at index `first`."""
    count = len(PERIODS_OF_YEAR[period])
    if remaining_names := [name for name in table.columns[first + count :] if not UNNAMED.fullmatch(name)]:
        notes.append(f"Left out columns after the last {period}: {format_names(remaining_names)}.")
    values = _read_matrix(table.iloc[:, first : first + count], options)
    labels = table.iloc[np.repeat(np.arange(len(table)), count), :first]
    return labels.assign(**{period: np.tile(np.arange(1, count + 1), len(table))}, value=values.ravel())
