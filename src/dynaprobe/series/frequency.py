"""The sampling frequency of a series: its step, its regular closures and its usual season."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.gaps import get_median_step

MINUTE, HOUR, DAY, WEEK = 60, 3_600, 86_400, 604_800
MEAN_MONTH = 2_629_746  # in the Gregorian calendar
HALF_MONTH = MEAN_MONTH // 2
A_MONDAY = np.datetime64("1970-01-05", "us")
UNITS = {
    "year": (12 * MEAN_MONTH, "YS"),
    "quarter": (3 * MEAN_MONTH, "QS"),
    "month": (MEAN_MONTH, "MS"),
    "half month": (HALF_MONTH, "SMS"),
    "week": (WEEK, "W"),
    "day": (DAY, "D"),
    "hour": (HOUR, "h"),
    "minute": (MINUTE, "min"),
    "second": (1, "s"),
    "millisecond": (1e-3, "ms"),
    "microsecond": (1e-6, "us"),
}
# The aliases of current and earlier pandas versions, which GluonTS files hold, and the words of Monash files.
ALIAS_PATTERNS = {
    "year": r"[YA][SE]?|years?|yearly",
    "quarter": r"Q[SE]?|quarters?|quarterly",
    "month": r"M[SE]?|months?|monthly",
    "half month": r"SM[SE]?",
    "week": r"[Ww]|weeks?|weekly",
    "day": r"[DdB]|days?|daily",
    "hour": r"[Hh]|hours?|hourly",
    "minute": r"T|min|minutes?|minutely",
    "second": r"[Ss]|seconds?",
    "millisecond": r"L|ms",
}


@dataclass(frozen=True, repr=False)
class Frequency:
    """A regular time grid.

    Attributes:
        seconds: The duration of a step, with a month at its mean length. None if the duration is unknown.
        increment: The step of times that are plain numbers.
        closed_slots: Half-open ranges of the steps of a week, from Monday 00:00, that are regularly closed.
    """

    seconds: float | None = None
    increment: float = 1
    closed_slots: tuple[tuple[int, int], ...] = ()

    @property
    def month_count(self) -> int:
        """The number of calendar months in a step, or 0 for a step of fixed duration."""
        return int(self.seconds // MEAN_MONTH) if self.seconds and not self.seconds % MEAN_MONTH else 0

    @property
    def alias(self) -> str | None:
        """The pandas alias of the step, such as "h", "10min", "B" or "MS". None if the duration is unknown."""
        if self.seconds is None:
            return None
        if self.seconds == DAY and self.closed_slots == ((5, 7),):
            return "B"
        count, unit = _split_duration(self.seconds)
        return f"{count if count > 1 else ''}{UNITS[unit][1]}"

    @property
    def season(self) -> int:
        """The usual season in steps: an hour, a day, a week or a year, without closed steps. 1 if there is none."""
        if self.seconds is None:
            return 1
        if self.seconds == HALF_MONTH:
            return 24
        if self.month_count:
            return 1 if 12 % self.month_count else 12 // self.month_count
        if self.closed_slots:
            steps_per_day = self._build_open_mask().reshape(7, -1).sum(axis=1)
            return int(steps_per_day.sum() if self.seconds == DAY else steps_per_day.max())
        cycle = next((cycle for cycle in (DAY, WEEK) if self.seconds < cycle), 52 * WEEK)
        step_count = (HOUR if self.seconds < MINUTE else cycle) / self.seconds
        return int(step_count) if self.seconds >= 1 and step_count.is_integer() else 1

    def __str__(self) -> str:
        if self.seconds is None:
            return f"steps of {self.increment:g}, duration unknown"
        count, unit = _split_duration(self.seconds)
        closures = ", with regular closures" if self.closed_slots else ""
        return f"every {unit if count == 1 else f'{count} {unit}s'}{closures}"

    def __repr__(self) -> str:
        return f"Frequency({self}; season={self.season})"

    def count_steps(self, elapsed: Array) -> Array:
        """Return time differences as fractional numbers of steps, closed steps included."""
        if elapsed.dtype.kind != "m":
            return elapsed / self.increment
        return elapsed / np.timedelta64(1, "s") / (self.seconds or 1)

    def shift(self, times: Array, step_counts: Array) -> Array:
        """Return `times` moved by `step_counts` steps, closed steps included. A month's end stays a month's end."""
        if times.dtype.kind != "M":
            return (times + step_counts * self.increment).astype(times.dtype)
        if self.seconds == HALF_MONTH:
            return _shift_half_months(times, step_counts)
        if not self.month_count:
            return times + step_counts * np.timedelta64(round((self.seconds or 1) * 1e6), "us")
        one_month, one_day = np.timedelta64(1, "M"), np.timedelta64(1, "D")
        days, months = times.astype("datetime64[D]"), times.astype("datetime64[M]")
        shifted = months + step_counts * self.month_count * one_month
        last_days = shifted + one_month - one_day
        is_month_end = days + one_day == months + one_month
        shifted_days = np.where(is_month_end, last_days, np.minimum(shifted + (days - months), last_days))
        return shifted_days + (times - days)

    def is_open(self, local_times: Array) -> Array:
        """Return a mask that is False where a local time lies in a regular closure."""
        if not self.closed_slots or self.seconds is None or local_times.dtype.kind != "M":
            return np.ones(len(local_times), bool)
        mask = self._build_open_mask()
        return mask[_compute_slots(local_times, self.seconds) % len(mask)]

    def generate_times(self, start: Array, count: int) -> Array:
        """Return `start`, an array of one local time, followed by the next `count - 1` open times."""
        closed_count = sum(stop - first for first, stop in self.closed_slots)
        week_count = count // self._build_open_mask().sum() + 1 if closed_count else 0
        later = self.shift(start, np.arange(1, count + closed_count * week_count))
        return np.concatenate([start, later[self.is_open(later)]])[:count]

    def _build_open_mask(self) -> Array:
        mask = np.ones(round(WEEK / (self.seconds or WEEK)), bool)
        for first, stop in self.closed_slots:
            mask[first:stop] = False
        return mask


def parse_frequency(text: str) -> Frequency:
    """Parse a pandas alias ("15min", "W-SUN", "B") or a Monash name ("monthly", "10_minutes")."""
    for unit, pattern in ALIAS_PATTERNS.items():
        alias_pattern = rf"([1-9]\d{{0,5}})?[_ ]?({pattern})(-[A-Z]{{3}})?"
        if match := re.fullmatch(alias_pattern, text.strip().replace("half_hourly", "30min")):
            closed_slots = ((5, 7),) if match[0] in ("B", "1B") else ()
            return Frequency(int(match[1] or 1) * UNITS[unit][0], closed_slots=closed_slots)
    raise DynaprobeError(
        f'The frequency "{text}" is unknown. Set "frequency" to an alias such as "15min", "h", "D", "B", "W" or "MS".'
    )


def infer_frequency(elapsed: Array) -> Frequency:
    """Infer the step from the positive differences between consecutive times of each series."""
    if not len(elapsed):
        return Frequency()
    distinct, counts = np.unique(elapsed, return_counts=True)
    step, mode = get_median_step(elapsed), distinct[counts.argmax()]
    # Intermittent sales skip most steps, so their median difference is a multiple of the step.
    if mode / step < 0.75 and counts.max() > len(elapsed) / 20:
        step = mode
    if elapsed.dtype.kind != "m":
        return Frequency(increment=float(f"{step:.9g}"))
    seconds = float(step / np.timedelta64(1, "s"))
    month_count = round(seconds / MEAN_MONTH)
    is_fixed = month_count < 12 and len(elapsed) >= 4 and counts.max() > 0.75 * len(elapsed)
    if month_count and not is_fixed and abs(seconds - month_count * MEAN_MONTH) < 4 * DAY:
        return Frequency(month_count * MEAN_MONTH)
    # Twice a month, the steps take 13 to 17 days, and at least a quarter of them take 16 or 17.
    days = elapsed / np.timedelta64(1, "D")
    if (
        min(np.isin(days, (13, 14, 15)).mean(), np.isin(days, (16, 17)).mean()) > 0.25
        and 13 <= seconds / DAY <= 17
    ):
        return Frequency(HALF_MONTH)
    # With jitter, the median is near a round duration, and seldom equal to it.
    if counts.max() < len(elapsed) / 2:
        rounded = (round(seconds / unit) * unit for unit in (DAY, HOUR, MINUTE, 1))
        seconds = next((value for value in rounded if abs(value - seconds) < 0.02 * seconds), seconds)
    return Frequency(seconds)


def add_closures(frequency: Frequency, local_times: Array) -> Frequency:
    """Add the weekly or daily closures, such as weekends and nights, that `local_times` show."""
    seconds = frequency.seconds
    if not seconds or seconds < 1 or DAY % seconds or local_times.dtype.kind != "M" or frequency.closed_slots:
        return frequency
    slots = pd.unique(_compute_slots(local_times, seconds))
    for cycle in (WEEK, DAY):
        counts = np.bincount(slots % round(cycle / seconds), minlength=round(cycle / seconds))
        is_open = counts > counts.max() / 10
        cycle_count = int(np.median(counts[is_open]))
        absent_fraction = 1 - np.minimum(counts[is_open], cycle_count).mean() / cycle_count
        # In sparse data, a slot can be empty in every cycle by chance.
        if cycle_count >= 2 and is_open.sum() * absent_fraction**cycle_count < 0.5:
            edges = np.flatnonzero(
                np.diff(np.tile(is_open, WEEK // cycle), prepend=True, append=True)
            ).tolist()
            return replace(frequency, closed_slots=tuple(zip(edges[::2], edges[1::2], strict=True)))
    return frequency


def _shift_half_months(times: Array, step_counts: Array) -> Array:
    """Return `times` moved by `step_counts` half months, onto the 1st or the 15th. A count of 0 keeps a time."""
    days, months = times.astype("datetime64[D]"), times.astype("datetime64[M]")
    half_indices = ((days - months) / np.timedelta64(15, "D")).round().astype(int) + step_counts
    shifted = months + half_indices // 2 * np.timedelta64(1, "M") + half_indices % 2 * np.timedelta64(14, "D")
    return np.where(step_counts == 0, times, shifted + (times - days))


def _compute_slots(times: Array, seconds: float) -> Array:
    """Return the number of steps since a Monday 00:00. A time may be early by a quarter of a step."""
    step = np.timedelta64(round(seconds * 1e6), "us")
    return (times - A_MONDAY + (step // 4 if seconds < DAY else step * 0)) // step


def _split_duration(seconds: float) -> tuple[int, str]:
    """Return a duration as a count of the largest unit that divides it."""
    microseconds = round(seconds * 1e6)
    sizes = {unit: round(size * 1e6) for unit, (size, _) in UNITS.items()}
    return next((microseconds // size, unit) for unit, size in sizes.items() if not microseconds % size)
