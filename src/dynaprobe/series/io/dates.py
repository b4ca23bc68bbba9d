"""Parse a column of dates in any common notation."""

import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.gaps import classify_steps
from dynaprobe.series.io.cells import get_text_cells
from dynaprobe.series.io.options import ReadingOptions
from dynaprobe.series.io.patterns import MONTH, is_week_name
from dynaprobe.series.time_axis import TimeAxis

YEAR_LAST = r"^(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4}|\d\d)\b"
ZONE = r"(:\d\d(?:\.\d+)?) ?(?:Z|UTC|GMT|(?:UTC|GMT)?[-+]\d\d(?::?\d\d)?)(?: \(.*\))?$"
OFFSET = r" ?(?:Z|[-+]\d\d:?\d\d)$"
# Without a format, pandas swaps day and month where they do not fit, and gives a bare clock today's date.
SAFE_TO_GUESS = rf"(?i)^\d{{4}}(?:[-/. ]+(?:0?\d|1[0-2])\b|-?[WQ]|\d{{4}}|$)|{MONTH}"
# Notations that pandas refuses or misreads, and their replacements.
DATE_REWRITES = (
    (r"[\xa0 ]+|\s\s+", " "),
    (r"^(\d\d?:\d\d(?::\d\d)?(?: ?[aApP][mM])?),? (.*\d{4}.*|\d+[-/.].*)$", r"\2 \1"),  # the clock first
    (r"^[^\d ]+ (\d+[-/.]\d+[-/.]\d)", r"\1"),  # a weekday first
    (r"(\d)(?:T|[_,] ?)(\d\d?[:.])", r"\1 \2"),
    (r"(?:UTC|GMT)([-+][\d:]+)(?: \(.*\))?$", r"\1"),  # pandas would invert the sign
    (r"^(\d\d?) (\d\d?) (\d{4})\b", r"\1/\2/\3"),
    (r"^(\d\d?)[-/](\d{4})$", r"\2-\1"),
    (r"^(\d{4})[- ]?M(\d\d?)$", r"\1-\2"),
    (r"^Q(\d)[-/ ](\d{4})$", r"\2Q\1"),
    (r"^(\d{4}) Q(\d)$", r"\1Q\2"),
    (r"^(\d{4})[- ]?W(\d\d?)$", r"\1-W\2-1"),
    (r"(\d[T ]\d\d?)\.(\d\d)\.(\d\d)$", r"\1:\2:\3"),
    (r"(\d[T ]\d\d?)\.(\d\d)$", r"\1:\2"),
    (r"(:\d\d),(\d)", r"\1.\2"),
    (r"(:\d\d)( - .*| [A-Z]{2,3}T)$", r"\1"),  # the end of an interval, or a zone such as CET
)
YEAR_AND_PERIOD = r"^(\d{4})[-/](\d\d?)$"
MONTH_AND_YEAR = r"^([A-Za-z]{3,9})[-/ ](\d\d)$"
END_OF_DAY = r"([T ])24(:00(?::00)?)$"


def read_dates(column: pd.Series, options: ReadingOptions, notes: list[str]) -> TimeAxis:
    """Return each row's time, with NaT for a missing cell."""
    codes, distinct_cells = pd.factorize(column)
    texts = pd.Series(get_text_cells(pd.Series(distinct_cells)), dtype="str", name=column.name).dropna()
    if options.time_format:
        # A date such as 01022024 loses its first zero where it is saved as a number.
        digit_count = texts.str.len().max() if len(texts) and texts.str.isdigit().all() else 0
        times = _parse_with_format(texts.str.zfill(digit_count), options.time_format)
    else:
        times = _parse_dates(texts, options.day_first, notes)
    if times.hasnans:
        unparsed = times.isna().idxmax()
        raise DynaprobeError(
            f'Column "{column.name}", {column.index.name} {column.index[codes == unparsed][0]}, holds '
            f'"{texts[unparsed]}", which cannot be read as a time. Correct it, or set "day_first" or "time_format" '
            '(such as "%d.%m.%Y %H:%M").'
        )

    def expand_to_rows(distinct: pd.Series) -> Array:
        # The code of a missing cell is -1, which selects the appended NaT.
        return distinct.reindex(range(len(distinct_cells) + 1)).to_numpy("datetime64[us]")[codes]

    if (local := _parse_local_times(texts, options)) is None:
        return TimeAxis.from_naive(expand_to_rows(times))
    return TimeAxis.from_zoned(expand_to_rows(local.fillna(times)), expand_to_rows(times), "", notes)


def convert_weeks(years: pd.Series, weeks: pd.Series) -> pd.Series:
    """Return the first day of each ISO week, or of each week from Sunday if only these have the given weeks 53."""
    # January 4 is in week 1 in both conventions.
    anchors = pd.to_datetime(pd.DataFrame({"year": years, "month": 1, "day": 4}), errors="coerce")
    candidates = []
    for first_weekday in (0, 6):
        starts = anchors + pd.to_timedelta(
            7 * (weeks - 1) - (anchors.dt.day_of_week - first_weekday) % 7, "D"
        )
        candidates.append(starts.where((starts + pd.Timedelta(3, "D")).dt.year == years))
    return max(candidates, key=pd.Series.count)


def _parse_local_times(texts: pd.Series, options: ReadingOptions) -> pd.Series | None:
    """Return the local times if `texts` have UTC offsets, and otherwise None."""
    if options.time_format and options.time_format.endswith("%z"):
        return _parse_with_format(
            texts.str.replace(OFFSET, "", regex=True), options.time_format[:-2].rstrip()
        )
    if not options.time_format and texts.str.count(ZONE).any():
        return _parse_dates(texts.str.replace(ZONE, r"\1", regex=True), options.day_first, [])
    return None


def _parse_with_format(texts: pd.Series, time_format: str) -> pd.Series:
    try:
        times = pd.to_datetime(texts, format=time_format, errors="coerce", utc=True)
    except ValueError as error:
        raise DynaprobeError(
            f'"time_format" is "{time_format}", which is not a strptime format: {error}.'
        ) from None
    return times.dt.tz_localize(None).dt.as_unit("us")


def _parse_dates(texts: pd.Series, day_first: bool | None, notes: list[str]) -> pd.Series:
    if len(texts) and texts.str.match(YEAR_AND_PERIOD).all():
        texts = _rewrite_periods(texts, notes)
    if (
        texts.str.match(r"\d{4}-\d\d-\d\d").all()
        and not (times := _parse_with_format(texts, "ISO8601")).hasnans
    ):
        return times
    for pattern, replacement in DATE_REWRITES:
        texts = texts.str.replace(pattern, replacement, regex=True)
    # Jan-24 is a month only if the next date is in another; otherwise it is a day with no year.
    if texts.str.match(MONTH_AND_YEAR).all() and texts.iloc[:2].str[:3].is_unique:
        texts = texts.str.replace(MONTH_AND_YEAR, r"01-\1-\2", regex=True)
    year_last = texts[texts.str.match(YEAR_LAST)]
    fields = year_last.str.extract(YEAR_LAST)
    changes = (fields != fields.shift()).sum()
    if day_first is None and (fields[2].str.len() == 2).all() and changes[2] > max(changes[0], changes[1]):
        raise DynaprobeError(
            f'Column "{texts.name}" holds dates such as "{year_last.iloc[0]}", which could start with the '
            'year. Set "time_format" (such as "%y-%m-%d") or "day_first".'
        )
    if year_last.empty or day_first is not None:
        return _parse_in_order(texts, bool(day_first))
    as_day, as_month = (_parse_in_order(texts, order) for order in (True, False))
    if as_day.hasnans or as_month.hasnans or as_day.equals(as_month):
        return as_day if as_day.count() >= as_month.count() else as_month
    # Both orders give dates. Only the right one gives even steps, unless the file is very short.
    day_gaps, month_gaps = (classify_steps(np.unique(times)).gaps.any() for times in (as_day, as_month))
    is_dotted = year_last.str.match(r"\d+\.").all()
    if day_gaps == month_gaps and not is_dotted:
        example = texts[as_day != as_month].iloc[0]
        raise DynaprobeError(
            f'Column "{texts.name}" holds dates such as "{example}", which could start with the day or with '
            'the month. Set "day_first" to true or false.'
        )
    day_first = bool(is_dotted if day_gaps == month_gaps else month_gaps)
    notes.append(
        f'Dates are read with the {"day" if day_first else "month"} first; "day_first" sets the order.'
    )
    return as_day if day_first else as_month


def _rewrite_periods(texts: pd.Series, notes: list[str]) -> pd.Series:
    """Rewrite distinct texts such as "2019-41" and "2019-20" if they are weeks or fiscal years, and not months."""
    fields = texts.str.extract(YEAR_AND_PERIOD).astype(int)
    years, periods = fields[0], fields[1]
    if len(texts) > 1 and ((years + 1) % 100 == periods).all():
        notes.append(
            f'Times such as "{texts.iloc[0]}" are read as fiscal years, dated January 1 of the first year.'
        )
        return years.astype("str") + "-01-01"
    if is_week_name(str(texts.name)) or (periods > 12).mean() > 0.5:
        return convert_weeks(years, periods).dt.strftime("%Y-%m-%d").fillna(texts)
    return texts


def _parse_in_order(texts: pd.Series, day_first: bool) -> pd.Series:
    """Parse with the year moved to the front, since pandas swaps day and month where the given order fails."""
    fields = texts.str.extract(YEAR_LAST + r"(.*)").dropna()
    year = fields[2].mask(
        fields[2].str.len() == 2, (fields[2] < "69").map({True: "20", False: "19"}) + fields[2]
    )
    day, month = (fields[0], fields[1]) if day_first else (fields[1], fields[0])
    texts = texts.copy()
    texts.loc[fields.index] = year + "-" + month + "-" + day + fields[3]
    next_day = texts.str.count(END_OF_DAY)
    texts = texts.str.replace(END_OF_DAY, r"\g<1>00\2", regex=True)
    times = _parse_with_format(texts, "ISO8601")
    unparsed = texts[times.isna() & texts.str.contains(SAFE_TO_GUESS)]
    with warnings.catch_warnings(action="ignore"):
        for time_format in (
            ("%G-W%V-%u", "%d-%b-%y", guess_datetime_format(unparsed.iloc[0]), "mixed")
            if len(unparsed)
            else ()
        ):
            if time_format and len(unparsed):
                times = times.fillna(_parse_with_format(unparsed, time_format))
                unparsed = unparsed[times[unparsed.index].isna()]
    # A date with no year is given the year 1.
    times = times.where(times.dt.year > 1) + pd.to_timedelta(next_day, "D")
    # Two digits put 68 in 2068 and 69 in 1969. Data with both years continues from 1968 into 1969.
    years = times.dt.year
    if {1969, 2068} <= set(years.unique()) and (absent := set(range(2000, 2068)) - set(years.unique())):
        return times.mask(years > max(absent), times - pd.DateOffset(years=100))
    return times
