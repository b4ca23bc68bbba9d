"""Formats the audit's numbers and protocol as text, for the terminal and the report."""

import re
from math import floor, isfinite, log10

from dynaprobe.studies.audit.schema import Backtest, Interval
from dynaprobe.studies.common.formatting import join_words

UNDEFINED = "–"
STEP_NOUNS = {
    "s": "second",
    "min": "minute",
    "h": "hour",
    "D": "day",
    "B": "business day",
    "W": "week",
    "MS": "month",
    "QS": "quarter",
    "YS": "year",
}


def format_number(value: float, digits: int = 3) -> str:
    """Format `value` with `digits` significant digits, and with all digits before the decimal point."""
    if not isfinite(value):
        return UNDEFINED
    if not value or not 1e-4 <= abs(value) < 1e12:
        return f"{value:z.{digits}g}"
    return f"{value:,.{max(0, digits - 1 - floor(log10(abs(value))))}f}"


def format_percent(fraction: float, *, signed: bool = False) -> str:
    """Format a fraction as a percentage, with a decimal if it would otherwise be rounded to 0% or 1%."""
    if not isfinite(fraction):
        return UNDEFINED
    decimals = int(5e-4 <= abs(fraction) < 0.02)
    return f"{fraction:{'+' * signed}z,.{decimals}%}"


def format_duration(seconds: float) -> str:
    return "under 0.01 s" if seconds < 0.01 else f"{format_number(seconds, 2)} s"


def format_range(interval: Interval, *, percent: bool = False, digits: int = 3) -> str:
    """Return "LOW to HIGH", or "" if the interval is undefined."""
    ends = (
        format_percent(end) if percent else format_number(end, digits)
        for end in (interval.low, interval.high)
    )
    return " to ".join(ends) if isfinite(interval.low) else ""


def format_quantity(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1 and not noun.endswith('series'))}"


def format_steps(count: int, frequency: str) -> str:
    """Return a number of steps in calendar units where the step is one unit, such as "24 hours"."""
    return format_quantity(count, STEP_NOUNS.get(frequency, "step"))


def format_time(text: str) -> str:
    """Drop the seconds of an ISO time if they are 0."""
    return re.sub(r"(\d\d:\d\d):00\b", r"\1", text.replace("T", " "), count=1)


def describe_period(backtest: Backtest) -> str:
    """Return the sentence that states what was scored."""
    return (
        f"Scored on {format_quantity(backtest.scored_window_count, 'forecast')} of "
        f"{format_steps(backtest.horizon, backtest.frequency)}, for {backtest.series_count:,} series, from "
        f"{format_time(backtest.period_start)} to {format_time(backtest.period_end)}."
    )


def describe_settings(backtest: Backtest) -> str:
    """Return the sentences that state the backtest's settings, and which of them were chosen from the data."""
    inferred = [name.replace("_", " ") for name in backtest.inferred_settings]
    return (
        f"Horizon {backtest.horizon:,}, context {backtest.context:,}, season {backtest.season:,}, and up to "
        f"{format_quantity(backtest.window_count, 'window')} per series, "
        f"{format_quantity(backtest.step, 'step')} apart."
        + (f" Chosen from the data: {join_words(inferred)}." if inferred else "")
    )


def finish_sentence(text: str) -> str:
    return text if text.endswith((".", "?", "!")) else f"{text}."
