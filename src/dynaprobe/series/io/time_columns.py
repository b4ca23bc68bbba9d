"""Find and parse the column or columns that hold the time."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.gaps import classify_steps, get_median_step, is_mostly_monotonic
from dynaprobe.series.io.cells import encode_text_cells, sample_cells
from dynaprobe.series.io.dates import convert_weeks, read_dates
from dynaprobe.series.io.numbers import read_numbers
from dynaprobe.series.io.options import NO_COLUMN, ReadingOptions, validate_column_names
from dynaprobe.series.io.patterns import (
    SERIES_ID_NAMES,
    TIME_NAMES,
    UNNAMED,
    CellKind,
    canonicalize_name,
    format_names,
    has_time_word,
    is_entity_name,
    is_week_name,
)
from dynaprobe.series.io.time_components import (
    add_time_of_day,
    assemble_dates,
    find_date_components,
    parse_time_of_day,
)
from dynaprobe.series.time_axis import TimeAxis

COMPACT_DATE_FORMATS = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
COMPACT_DATE = re.compile(r" *(1[89]|2[01])(\d\d){2,6}")
UNIX_UNITS = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
SPREADSHEET_EPOCH = np.datetime64("1899-12-30", "us")
STEP_LABEL = re.compile(r"(?i)(?:d|day|t|w|week|step)[_ ]?(\d+)")
CYCLIC_NAMES = ("month", "week", "day", "hour")


def find_times(
    table: pd.DataFrame, kinds: Mapping[str, CellKind], options: ReadingOptions, notes: list[str]
) -> tuple[TimeAxis | None, list[str]]:
    """Return each row's time, as datetime64 or a number, and the columns that it comes from."""
    if options.time_column == (NO_COLUMN,):
        return None, []
    named = validate_column_names(options.time_column, table.columns, "time_column")
    kinds = {name: kinds[name] for name in named or kinds if named or name not in options.id_column}
    times, used = _parse_times(table, kinds, options, notes)
    if unused := [name for name in named if name not in used]:
        problem = f"cannot be combined with {format_names(used)}" if used else "cannot be read as a time"
        raise DynaprobeError(
            f'{format_names(unused)} is named in "time_column", but {problem}. Name one time column, a date and a '
            'time of day, or a year and its periods. With "none", the rows are taken as evenly spaced.'
        )
    return times, used


def _parse_times(
    table: pd.DataFrame, kinds: Mapping[str, CellKind], options: ReadingOptions, notes: list[str]
) -> tuple[TimeAxis | None, list[str]]:
    dates = [name for name in kinds if kinds[name] == "date"]
    has_timestamp = not {"timestamp", "time_stamp", "unix", "unix_time"}.isdisjoint(
        map(canonicalize_name, kinds)
    )
    if (
        not dates
        and not has_timestamp
        and (components := find_date_components(table, kinds, bool(options.time_column)))
    ):
        times = TimeAxis.from_naive(assemble_dates(table, components))
        return add_time_of_day(times, list(components.values()), table, kinds, options)
    candidates = [name for name in kinds if has_time_word(name) or name in (table.columns[0], "d")]
    candidates = [name for name in candidates if name not in options.value_columns]
    names = (
        list(kinds) if options.time_column and not dates else sorted(dates or candidates, key=_rank_time_name)
    )
    for name in names:
        if (axis := _read_time_column(table, name, kinds[name], options, notes)) is not None:
            is_dated = axis.values.dtype.kind == "M"
            return add_time_of_day(axis, [name], table, kinds, options) if is_dated else (axis, [name])
    # By the convention of pandas and sktime, the last level of a MultiIndex is the time.
    levels = [
        name
        for name in table.attrs.get("index", ())
        if kinds.get(name) == "number" and not is_entity_name(name)
    ]
    if len(table.attrs.get("index", ())) > 1 and levels:
        numbers = read_numbers(table[levels[-1:]], options)[levels[-1]]
        return TimeAxis.from_naive(_decode_numeric_times(numbers, levels[-1], notes)), levels[-1:]
    return None, []


def _rank_time_name(name: str) -> tuple[bool, bool, bool]:
    """Return a sort key that puts the most probable name of a time column first."""
    canonical = canonicalize_name(name)
    return not has_time_word(name), canonical in ("year", *CYCLIC_NAMES), canonical not in TIME_NAMES


def _read_time_column(
    table: pd.DataFrame, name: str, kind: CellKind, options: ReadingOptions, notes: list[str]
) -> TimeAxis | None:
    """Return the times in the column `name`, or None if it does not hold the time."""
    column = table[name]
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "m":
        return TimeAxis.from_naive(column.dt.total_seconds().to_numpy(float))
    if column.dtype.kind == "M":
        if (zone := column.dt.tz) is None:
            return TimeAxis.from_naive(column.to_numpy("datetime64[us]"))
        local, utc = (
            times.to_numpy("datetime64[us]")
            for times in (column.dt.tz_localize(None), column.dt.tz_convert(None))
        )
        # The zones of the standard library have a `key`, and those of pytz a `zone`.
        return TimeAxis.from_zoned(
            local, utc, getattr(zone, "key", None) or getattr(zone, "zone", None) or "", notes
        )
    is_certain = kind == "date" or bool(options.time_column)
    if options.time_format and (is_certain or kind == "text" or canonicalize_name(name) in TIME_NAMES):
        return read_dates(column, options, notes)
    if kind == "text" and (is_certain or has_time_word(name) or name == "d"):
        codes, labels = encode_text_cells(column)
        if labels.dropna().str.fullmatch(STEP_LABEL.pattern).all():
            return TimeAxis.from_naive(labels.str.extract(STEP_LABEL.pattern)[0].to_numpy(float)[codes])
    if not (is_certain or has_time_word(name) or UNNAMED.fullmatch(name)):
        # Under any other name, only numbers that spell evenly spaced dates are the time.
        if kind != "number" or not all(map(COMPACT_DATE.fullmatch, sample_cells(column))):
            return None
        numbers = read_numbers(table[[name]], options)[name]
        is_time = _are_compact_dates(np.unique(numbers[~np.isnan(numbers)]), name)
        return TimeAxis.from_naive(_decode_numeric_times(numbers, name, notes)) if is_time else None
    if kind == "number" and not np.isnan(numbers := read_numbers(table[[name]], options)[name]).all():
        is_time = is_certain or _is_time(numbers, name, table, options)
        return TimeAxis.from_naive(_decode_numeric_times(numbers, name, notes)) if is_time else None
    if kind == "clock":
        seconds = pd.Index(parse_time_of_day(column, options) / np.timedelta64(1, "s"))
        # Without a date, times of day order the rows only within one day.
        is_one_day = (
            seconds.is_monotonic_increasing or seconds.is_monotonic_decreasing
        ) and seconds.is_unique
        return TimeAxis.from_naive(seconds.to_numpy()) if is_one_day or is_certain else None
    # Names of weekdays and months are labels. Other text with digits under a time name is meant as the time.
    if is_certain or (
        has_time_word(name) and any(map(re.compile(r"(\d\D*){4}").search, sample_cells(column)))
    ):
        return read_dates(column, options, notes)
    return None


def _is_time(numbers: Array, name: str, table: pd.DataFrame, options: ReadingOptions) -> bool:
    """Return whether a numeric column is the time: "t" may be a temperature, and "hour" may restart each day."""
    canonical, observed = canonicalize_name(name), numbers[~np.isnan(numbers)]
    if len(observed) < len(numbers) / 2 or (len(observed) > 1 and not np.ptp(observed)):
        return False
    distinct, counts = np.unique(observed, return_counts=True)
    if _are_compact_dates(distinct, name):
        return True
    if canonical not in TIME_NAMES:
        if len(observed) < 10 or len(table.columns) < 2 or not is_mostly_monotonic(observed):
            return False
        # Without a name, only an exact step is evidence. Small integers with such a step are a saved index.
        steps = np.diff(observed)
        is_exact = np.isclose(steps, get_median_step(steps), rtol=1e-3, atol=0).mean() > 0.6
        return has_time_word(name) or bool(is_exact and (observed.min() > 1e7 or (observed % 1).any()))
    if set(options.id_column) - {NO_COLUMN} or SERIES_ID_NAMES & set(map(canonicalize_name, table.columns)):
        return True
    if canonical in CYCLIC_NAMES:
        is_long = any(is_entity_name(other) and table[other].nunique() >= counts.max() > 1 for other in table)
        return is_long or (is_mostly_monotonic(observed) and len(distinct) > 0.95 * len(observed))
    if canonical not in ("t", "time", "period", "step") or is_mostly_monotonic(observed):
        return True
    # Shuffled or stacked times still fill their range: from the first step on, or all equally often.
    is_balanced = len(distinct) >= 10 and np.mean(counts == counts.max()) > 0.5
    starts_at_origin = distinct[0] in (0, 1) and (distinct % 1 == 0).all()
    return bool(is_balanced or starts_at_origin) and not classify_steps(distinct).gaps.any()


def _are_compact_dates(distinct: Array, name: str) -> bool:
    dates = _decode_compact_dates(distinct, name) if len(distinct) >= 10 else None
    return dates is not None and bool(classify_steps(dates).gaps.mean() < 0.2)


def _decode_compact_dates(numbers: Array, name: str) -> Array | None:
    """Return the dates that numbers such as 20240131, 202401 or the week 202452 spell, if all of them do."""
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    digit_count = len(str(int(high)))
    if digit_count not in COMPACT_DATE_FORMATS or not 1800 <= low / 10 ** (digit_count - 4) < 2200:
        return None
    codes, distinct = pd.factorize(numbers)
    if (distinct % 1).any():
        return None
    integers = pd.Series(distinct.astype(int))
    if digit_count == 6 and ((integers % 100 > 12).any() or is_week_name(name)):
        dates = convert_weeks(integers // 100, integers % 100)
    else:
        dates = pd.to_datetime(
            integers.astype("str"), format=COMPACT_DATE_FORMATS[digit_count], errors="coerce"
        )
    # The code of a missing value is -1, which selects the appended NaT.
    return (
        None
        if dates.hasnans
        else np.append(dates.to_numpy("datetime64[us]"), np.datetime64("NaT", "us"))[codes]
    )


def _decode_numeric_times(numbers: Array, name: str, notes: list[str]) -> Array:
    """Return dates if `numbers` are compact dates, Unix times or spreadsheet day numbers, and else `numbers`."""
    if (dates := _decode_compact_dates(numbers, name)) is not None:
        return dates
    low, high = np.nanmin(numbers), np.nanmax(numbers)
    if re.search("^ds$|dat|stamp", canonicalize_name(name)) and low > 20_000 and high < 70_000:
        notes.append("Times are read as a spreadsheet's day numbers.")
        return SPREADSHEET_EPOCH + np.round(numbers * 86_400).astype("timedelta64[s]")
    for unit, per_second in UNIX_UNITS.items():
        if low / per_second > 3e8 and high / per_second < 4e9:
            notes.append(f"Times are read as Unix time, in {unit}.")
            return np.round(numbers * (1e6 / per_second)).astype("datetime64[us]")
    if {"date", "datum"} & set(canonicalize_name(name).split("_")) and low > 10_000:
        raise DynaprobeError(
            f'Column "{name}" holds numbers such as {high:.0f}, which may be dates. Set "time_format" '
            '(such as "%d%m%Y"), or set "time_column" to "none".'
        )
    return numbers
