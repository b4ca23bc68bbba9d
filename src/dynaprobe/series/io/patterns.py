"""Patterns of dates, numbers and missing values, and the conventional names of special columns."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Literal

CellKind = Literal["missing", "date", "clock", "number", "text"]

MISSING_MARKERS = frozenset(
    {"", "-", "--", "–", "—", ".", "..", "?", "na", "n/a", "n.a.", "nan", "-nan", "nat", "<na>", "null"}
    | {
        ":",
        "n/e",
        "none",
        "missing",
        "\\n",
        "#n/a",
        "#nv",
        "#div/0!",
        "#value!",
        "#ref!",
        "#num!",
        "#name?",
        "#null!",
    }
    | {"*" * count for count in range(1, 11)}
)
BYTE_ORDER_MARK = "\ufeff"
# Spreadsheets mark text with a leading apostrophe, and exporters with ="...".
PADDING = " \t\r\n\xa0\u202f\u200b\ufeff\"'="

_CLOCK = re.compile(r"\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s?[ap]\.?m\.?)?|\d\d? ?[ap]m", re.I)
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
MONTH = rf"(?:{'|'.join(MONTHS)})[a-z]*\.?"
MONTH_NAME = rf"(?:{'|'.join(MONTHS)})(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?\.?"
PERIOD_CODE = r"[MQWSHA]\d\d?"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.] ?\d\d?[-/.] ?(?:\d{4}|\d\d)",
    rf"(?:[a-z]{{3,9}},? )?(?:\d{{1,4}}[a-z.]{{0,2}}[-/ ]?{MONTH}[-/ ,]*\d*|{MONTH}[-/ ]\d[\da-z, -]*)",
)
_PERIODS = r"\d{4}[-/]\d\d?|\d\d?[-/]\d{4}|\d{4}[- ]?[qmw]\d\d?|q\d[-/ ]\d{4}|\d{8}[t ]\d\d:?\d\d\S*"
_DATE = re.compile(
    rf"(?:{'|'.join(_DAYS)})(?:[t_ ,]+\d\d?(?:[:.]\d\d[^;|\t]{{0,35}}| ?[ap]m)?|z)?|{_PERIODS}", re.I
)
CURRENCY = r"(?:[A-Z]{0,2}\$|[€£¥₹]|EUR|USD|GBP|CHF)"
_NUMBER = re.compile(
    rf"[-+−–(]?{CURRENCY}?\s?[-+−–(]?(?:[.,]?\d(?:[\d.,'’]|\s(?=\d{{3}}))*(?:[eE][-+]?\d+)?|[iI]nf)"
    rf"\s?(?:%|{CURRENCY})?[-)]?"
)
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)

TIME_NAMES = frozenset(
    {"ds", "t", "ts", "time", "date", "datetime", "date_time", "timestamp", "time_stamp", "period", "step"}
    | {"timestep", "time_step", "time_idx", "time_index", "epoch", "unix_time", "datum", "zeit", "fecha"}
    | {"year", "month", "week", "day", "hour", "timepoint", "timepoints"}
    | {
        "yearweek",
        "year_week",
        "yyyyww",
        "epiweek",
        "week_id",
        "yearmonth",
        "year_month",
        "yyyymm",
        "yyyymmdd",
    }
)
# Words in the name of a column that may hold a part of the time.
TIME_COMPONENT_WORDS = frozenset(
    {
        "year",
        "quarter",
        "month",
        "week",
        "weekday",
        "day",
        "hour",
        "minute",
        "second",
        "period",
        "slot",
        "interval",
    }
    | {
        "clock",
        "hh",
        "hhmm",
        "he",
        "halfhour",
        "uhrzeit",
        "stunde",
        "monat",
        "hora",
        "mes",
        "heure",
        "mois",
        "ora",
    }
)
# Singular nouns for what a series belongs to. Their plurals usually name counts.
ENTITY_WORDS = frozenset(
    {
        "id",
        "series",
        "store",
        "shop",
        "outlet",
        "branch",
        "warehouse",
        "item",
        "product",
        "sku",
        "article",
        "dept",
    }
    | {
        "department",
        "sensor",
        "station",
        "site",
        "device",
        "meter",
        "machine",
        "plant",
        "turbine",
        "building",
    }
    | {
        "household",
        "client",
        "customer",
        "patient",
        "subject",
        "ticker",
        "symbol",
        "location",
        "region",
        "country",
    }
    | {"city", "node", "host", "variable", "metric", "channel", "instance", "entity"}
)
KEY_WORDS = frozenset({"id", "no", "nr", "nbr", "code", "name", "key", "unique"})
CALENDAR_NAMES = frozenset(
    {"year", "quarter", "month", "week", "weekday", "day", "doy", "hour", "minute", "second"}
    | {"day_of_week", "day_name", "month_name", "date", "ds", "timestamp", "time_idx"}
)
ABBREVIATIONS = {
    **{"yr": "year", "yyyy": "year", "qtr": "quarter", "mo": "month", "dy": "day", "day_of_year": "doy"},
    **{"dow": "weekday", "dayofweek": "weekday", "week_day": "weekday", "hr": "hour", "mn": "minute"},
}
SERIES_ID_NAMES = frozenset({"unique_id", "item_id", "series_id"})
TARGET_NAME = re.compile(r"y|target(/\d+)?", re.I)
UNNAMED = re.compile(r"column \d+|Unnamed: \d+(\.\d+)?")
COUNTER_NAMES = frozenset(
    {"", "index", "idx", "level_0", "no", "nr", "#", "row", "row_number", "rownames", "obs", "sample", "x"}
)


def normalize_name(name: str) -> str:
    """Return one spelling for names that look the same."""
    return " ".join(unicodedata.normalize("NFC", name).strip("\0").split())


@lru_cache(2**16)
def canonicalize_name(name: str) -> str:
    """Return a key for comparing names: "TimeStamp (UTC)" gives "time_stamp", and "Yr" gives "year"."""
    words = re.sub(r"(?<=[a-z]{2})(?=[A-Z])", "_", name).lower()
    canonical = re.sub(r"[\W_]+", "_", re.sub(r"[(\[].*|\W?utc$", "", words)).strip("_")
    return ABBREVIATIONS.get(canonical, canonical)


def has_time_word(name: str) -> bool:
    words = {"time", "date", "datetime", "timestamp", "unix", "epoch", "elapsed", "seconds"}
    return canonicalize_name(name) in TIME_NAMES or not words.isdisjoint(canonicalize_name(name).split("_"))


def is_time_component_name(name: str) -> bool:
    return has_time_word(name) or not TIME_COMPONENT_WORDS.isdisjoint(canonicalize_name(name).split("_"))


def is_week_name(name: str) -> bool:
    return bool(re.search("week|wk|ww|woche", name.lower()))


def is_entity_name(name: str) -> bool:
    """Return whether the name says what a series belongs to, as "Store", "store_nbr" and "SensorID" do."""
    words = set(canonicalize_name(name).split("_"))
    return words <= ENTITY_WORDS | KEY_WORDS and (
        words == {"id"} or bool(words & ENTITY_WORDS - {"id"}) or "unique" in words
    )


def is_target_name(name: str) -> bool:
    return bool(TARGET_NAME.fullmatch(name) or TARGET_NAME.fullmatch(canonicalize_name(name)))


def is_value_name(name: str) -> bool:
    """Return whether the column's numbers count toward the size limit."""
    return canonicalize_name(name) not in TIME_NAMES | COUNTER_NAMES and not is_identifier_name(name)


def is_identifier_name(name: str) -> bool:
    """Return whether the column holds identifiers, which are not measurements."""
    return bool(re.search(r"(^|_)(id|sku)$", canonicalize_name(name)))


def is_numbered_sequence(names: list[str]) -> bool:
    """Return whether the last ten names are one prefix with a number that rises by 1, as in d_1, d_2."""
    matches = [match for name in names[-10:] if (match := re.fullmatch(r"(\D*)(\d{1,9})", name))]
    origins = {(match[1], int(match[2]) - index) for index, match in enumerate(matches)}
    return len(matches) == 10 and len(origins) == 1


def is_year_sequence(names: Sequence[str]) -> bool:
    """Return whether `names` are three or more years with a constant step, or six or more increasing ones."""
    years = [int(name) for name in names if re.fullmatch(r"(1[789]|20)\d\d", name)]
    steps = {later - earlier for earlier, later in pairwise(years)}
    is_ordered = (len(steps) == 1 and steps != {0}) or (len(years) >= 6 and min(steps) > 0)
    return len(years) == len(names) > 2 and is_ordered


def classify_cell(cell: str, missing: Iterable[str] = ()) -> CellKind:
    cell = cell.strip(PADDING)
    # With all digits replaced by 0, a column has few distinct cells, so the cache is effective.
    return (
        "missing" if cell in missing else _classify_pattern(cell.encode(errors="replace").translate(_ZEROS))
    )


@lru_cache(2**12)
def _classify_pattern(pattern: bytes) -> CellKind:
    cell = unicodedata.normalize("NFKC", pattern.decode())
    if cell.lower() in MISSING_MARKERS:
        return "missing"
    if _DATE.fullmatch(cell):
        return "date"
    return "clock" if _CLOCK.fullmatch(cell) else "number" if _NUMBER.fullmatch(cell) else "text"


def format_names(names: Iterable[str], max_count: int = 10) -> str:
    quoted = [f'"{name}"' for name in names]
    return ", ".join(quoted[:max_count]) + (
        f" and {len(quoted) - max_count:,} more" if len(quoted) > max_count else ""
    )


def format_count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
