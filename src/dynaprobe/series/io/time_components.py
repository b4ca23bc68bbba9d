"""Assemble times from several columns: a year with a month, week or period code, and a date with a time of day."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.cells import describe_cell, encode_text_cells, sample_cells
from dynaprobe.series.io.dates import convert_weeks, read_dates
from dynaprobe.series.io.options import ReadingOptions
from dynaprobe.series.io.patterns import (
    MONTH_NAME,
    PERIOD_CODE,
    TIME_NAMES,
    CellKind,
    canonicalize_name,
    format_count,
    format_names,
    is_entity_name,
    is_time_component_name,
)
from dynaprobe.series.time_axis import TimeAxis

# The sets of components that give a date, finest first.
DATE_COMPONENT_SETS = (
    ("year", "month", "day"),
    ("year", "doy"),
    ("year", "week"),
    ("year", "month"),
    ("year", "quarter"),
)
SECONDS_PER_COMPONENT = {"hour": 3600, "minute": 60, "second": 1}
MONTHS_PER_CODE = {"M": 1, "Q": 3, "S": 6, "H": 6, "A": 12}
COMPONENT_BY_MAXIMUM = {4: "quarter", 12: "month", 52: "week", 53: "week", 365: "doy", 366: "doy"}
# The US Bureau of Labor Statistics puts annual averages among the periods of a year.
ANNUAL_AVERAGE_CODES = ("M13", "Q05", "S03")
# A clock with colons, dots or an "h", alone or as the start of an interval.
CLOCK_TEXT = r"^(\d\d?)[:.h]([0-5]\d)(?:[:.]([0-5]\d))?(?: ?[-–] ?\d.*)?$"
REFERENCE_DATE = np.datetime64("2000-01-01")


def drop_annual_averages(table: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Return `table` without the rows whose period code marks an average over the year."""
    names = {canonicalize_name(name): name for name in table.columns}
    if not {"year", "period"} <= names.keys():
        return table
    codes, labels = encode_text_cells(table[names["period"]])
    is_average = labels.isin(ANNUAL_AVERAGE_CODES).to_numpy()[codes]
    if not 0 < is_average.mean() < 0.5 or labels.isin(["M14", "Q06", "S04"]).any():
        return table
    notes.append(f"Left out {format_count(int(is_average.sum()), 'row')} of annual averages.")
    return table[~is_average]


def find_date_components(
    table: pd.DataFrame, kinds: Mapping[str, CellKind], is_explicit: bool
) -> dict[str, str]:
    """Return the column of each component of a date, among the columns in `kinds`. Empty if they give no date."""
    names = {canonicalize_name(name): name for name in kinds}
    for components in DATE_COMPONENT_SETS:
        if set(components) <= names.keys():
            return {component: names[component] for component in components}
    year = names.get("year")
    if is_explicit and len(kinds) > 1 and year is None:
        years = (
            name for name in kinds if all(map(re.compile(r"[12]\d{3}").fullmatch, sample_cells(table[name])))
        )
        year = next(years, None)
    if year is None:
        return {}
    remaining_names = [name for name in kinds if name != year]
    if is_explicit and len(remaining_names) > 1:
        return {"year": year, "month": remaining_names[0], "day": remaining_names[1]}
    for name in remaining_names:
        if (
            is_explicit
            or is_time_component_name(name)
            or (kinds[name] == "text" and not is_entity_name(name))
        ):
            component = _classify_period_column(table[name], is_explicit)
            if component:
                return {"year": year, component: name}
    return {}


def _classify_period_column(column: pd.Series, is_explicit: bool) -> str | None:
    """Return the component that a column beside a year holds, if it holds periods of that year."""
    labels = encode_text_cells(column)[1].dropna()
    if labels.empty:
        return None
    if labels.str.fullmatch(MONTH_NAME, case=False).all():
        return "month"
    if labels.str.fullmatch(PERIOD_CODE).all():
        # "M1" to "M3" could name machines, so an incomplete set of codes needs a name such as "period".
        is_complete = len(labels) >= {"M": 12, "Q": 4, "W": 52}.get(labels.iloc[0][0], np.inf)
        is_period = is_explicit or is_complete or is_time_component_name(str(column.name))
        return ("week" if labels.iloc[0].startswith("W") else "month") if is_period else None
    numbers = pd.to_numeric(labels, errors="coerce")
    is_complete = sorted(numbers) == list(range(1, len(labels) + 1))
    return COMPONENT_BY_MAXIMUM.get(numbers.max()) if is_explicit or is_complete else None


def assemble_dates(table: pd.DataFrame, columns: Mapping[str, str]) -> Array:
    """Return each row's date from the `columns` of its components."""
    component_values = {
        component: _parse_component(table[name], component) for component, name in columns.items()
    }
    year = component_values["year"].where(component_values["year"] >= 1000)
    if "week" in component_values:
        dates = convert_weeks(year, component_values["week"])
    else:
        fields = {
            "year": year,
            "month": component_values.get("month", 3 * component_values.get("quarter", 1) - 2),
            "day": component_values.get("day", 1),
        }
        dates = pd.to_datetime(pd.DataFrame(fields), errors="coerce")
        if "doy" in component_values:
            dates += pd.to_timedelta(
                component_values["doy"].where(component_values["doy"].between(1, 366)) - 1, "D"
            )
    return _validate_times(dates, table[list(columns.values())])


def add_time_of_day(
    times: TimeAxis,
    used: list[str],
    table: pd.DataFrame,
    kinds: Mapping[str, CellKind],
    options: ReadingOptions,
) -> tuple[TimeAxis, list[str]]:
    """Add a column of clock times, hours or periods of the day to dates. Return the times and their columns."""
    remaining_names = [name for name in kinds if name not in used]
    components = [name for name in remaining_names if canonicalize_name(name) in SECONDS_PER_COMPONENT]
    clocks = [name for name in remaining_names if kinds[name] == "clock" or _is_clock_text(table[name])]
    if not (clocks or components or (options.time_column and remaining_names)):
        return times, used
    dates = times.values[~np.isnat(times.values)]
    if (dates != dates.astype("datetime64[D]")).any():
        return times, used
    is_needed = bool(options.time_column) or pd.Index(dates).has_duplicates
    for name in sorted(
        clocks, key=lambda name: (canonicalize_name(name) not in TIME_NAMES, not is_time_component_name(name))
    ):
        if is_needed or canonicalize_name(name) in TIME_NAMES:
            return TimeAxis.from_naive(times.values + parse_time_of_day(table[name], options)), [*used, name]
    if is_needed and "hour" in map(canonicalize_name, components):
        component_values = {canonicalize_name(name): _parse_component(table[name], "") for name in components}
        seconds = sum(
            values * SECONDS_PER_COMPONENT[component] for component, values in component_values.items()
        )
        elapsed = pd.to_timedelta(
            component_values["hour"].where(component_values["hour"] <= 24) * 0 + seconds, "s"
        )
        return TimeAxis.from_naive(times.values + _validate_times(elapsed, table[components])), [
            *used,
            *components,
        ]
    if options.time_column and len(remaining_names) == 1:
        return TimeAxis.from_naive(times.values + _parse_day_periods(table[remaining_names[0]])), [
            *used,
            *remaining_names,
        ]
    return times, used


def _is_clock_text(column: pd.Series) -> bool:
    """Return whether a column with a time-like name holds clock times such as "18.30" or "00:00 - 01:00"."""
    if column.dtype.kind in "iufmM" or not is_time_component_name(str(column.name)):
        return False
    matches = [re.match(CLOCK_TEXT, cell.strip()) for cell in sample_cells(column)]
    minutes = {match[2] for match in matches if match and int(match[1]) <= 24}
    # "18.50" is also a decimal number of hours, and "7.42" a duration.
    is_on_grid = all(int(minute) % 5 == 0 for minute in minutes) and minutes != {"00", "50"}
    return bool(minutes) and all(match and int(match[1]) <= 24 for match in matches) and is_on_grid


def parse_time_of_day(column: pd.Series, options: ReadingOptions) -> Array:
    """Return each clock time as a timedelta since midnight."""
    codes, labels = encode_text_cells(column)
    fields = labels.str.extract(CLOCK_TEXT)
    labels = (fields[0].str.zfill(2) + ":" + fields[1] + ":" + fields[2].fillna("00")).fillna(labels)
    first_rows = pd.Series(codes).drop_duplicates()
    texts = (f"{REFERENCE_DATE} " + labels).iloc[first_rows].set_axis(column.index[first_rows.index])
    elapsed = np.full(len(labels), np.timedelta64("NaT", "us"))
    try:
        parsed = read_dates(texts.rename(column.name), replace(options, time_format=None), [])
    except DynaprobeError as error:
        raise DynaprobeError(str(error).replace(f"{REFERENCE_DATE} ", "")) from None
    elapsed[first_rows] = parsed.values - REFERENCE_DATE
    return elapsed[codes]


def _parse_day_periods(column: pd.Series) -> Array:
    """Convert numbers such as 1830, or numbered periods of a day such as 1 to 48, to the time since midnight."""
    codes, labels = encode_text_cells(column)
    numbers = pd.to_numeric(labels.str.extract(r"^\D*(\d+)(?: ?[-–].*)?$")[0]).to_numpy(float)
    first, last = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    # A day on which the clocks go back has one hour more.
    period_count = next(
        (count for count in (24, 48, 96, 144, 288) if count <= last - first + 1 <= count * 25 / 24), 0
    )
    if period_count and first <= 1:
        minutes = (numbers - first) * 1440 / period_count
    elif last <= 24:
        minutes = numbers * 60
    else:
        minutes = np.where(
            (numbers % 100 < 60) & (100 <= last <= 2400), numbers // 100 * 60 + numbers % 100, np.nan
        )
    if (is_invalid := (np.isnan(minutes) & labels.notna().to_numpy())[codes]).any():
        raise DynaprobeError(
            f"{describe_cell(column, int(is_invalid.argmax()))}, which is not a time of day. Write it as HH:MM, or "
            'remove the column from "time_column".'
        )
    return pd.to_timedelta(minutes, "min").as_unit("us").to_numpy()[codes]


def _parse_component(column: pd.Series, component: str) -> pd.Series:
    """Return numbers, month names and period codes as numbers, with NaN for any other cell."""
    codes, labels = encode_text_cells(column)
    numbers = pd.to_numeric(labels.str.replace(r"^[MQWSHA](?=\d)", "", regex=True), errors="coerce").astype(
        float
    )
    if component == "month":
        numbers = (numbers - 1) * labels.str[:1].map(MONTHS_PER_CODE).fillna(1) + 1
        numbers = numbers.fillna(pd.to_datetime(labels.str[:3], format="%b", errors="coerce").dt.month)
    return pd.Series(numbers.to_numpy(float)[codes])


def _validate_times(times: pd.Series, columns: pd.DataFrame) -> Array:
    """Return `times` as an array. Raise an error for a row that has all its components but no valid time."""
    unparsed = columns[times.isna().to_numpy()]
    encoded = (encode_text_cells(column) for _, column in unparsed.items())
    cells = pd.DataFrame({labels.name: labels.to_numpy()[codes] for codes, labels in encoded}, unparsed.index)
    if len(invalid := cells.dropna()):
        raise DynaprobeError(
            f"Columns {format_names(columns)} hold {format_names(invalid.iloc[0])} in {invalid.index.name} "
            f'{invalid.index[0]}, which is not a valid time. Correct it, or name other columns in "time_column".'
        )
    return times.dt.as_unit("us").to_numpy()
