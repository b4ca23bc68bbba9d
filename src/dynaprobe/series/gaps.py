"""Distinguish gaps from the regular irregularities of calendars."""

from dataclasses import dataclass

import numpy as np

from dynaprobe.core.arrays import Array

# Months, leap years and jitter change a step by a smaller fraction; a skipped step doubles it.
STEP_TOLERANCE = 0.5
MAX_HOLIDAY_DAYS = 3
DAY = np.timedelta64(1, "D")


@dataclass(frozen=True)
class Spacing:
    """The class of each step between consecutive times. Both masks have the shape (time - 1,)."""

    gaps: Array
    closures: Array  # nights, weekends and holidays of a series that is recorded in working hours


def get_median_step(elapsed: Array) -> Array:
    """Return the lower median, which is a step that occurs in `elapsed`."""
    middle = (len(elapsed) - 1) // 2
    return np.partition(elapsed, middle)[middle]


def find_irregular_steps(elapsed: Array) -> Array:
    return np.abs(elapsed / get_median_step(elapsed) - 1) >= STEP_TOLERANCE


def is_mostly_monotonic(numbers: Array) -> bool:
    steps = np.diff(numbers)
    return bool(max(np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)) >= 0.95 * len(steps))


def classify_steps(times: Array, clock: Array | None = None) -> Spacing:
    """Classify the steps between increasing `times`, which are datetimes or numbers.

    `clock` has the local times, if they differ. Opening hours are fixed on that clock, not in UTC.
    """
    elapsed = np.diff(times)
    no_steps = np.zeros(len(elapsed), bool)
    if not len(elapsed):
        return Spacing(no_steps, no_steps)
    step, is_irregular = get_median_step(elapsed), find_irregular_steps(elapsed)
    if times.dtype.kind != "M" or not is_irregular.any() or step / DAY > 1 + STEP_TOLERANCE:
        return Spacing(is_irregular, no_steps)
    local_times = times if clock is None else clock
    closures = (
        is_irregular
        & (elapsed > step)
        & _find_closures(local_times, is_daily=bool(step / DAY > STEP_TOLERANCE))
    )
    return Spacing(is_irregular & ~closures, closures)


def _find_closures(times: Array, is_daily: bool) -> Array:
    """Return a mask of the steps from the end of one working day to the start of the next."""
    days = times.astype("datetime64[D]")
    open_days = np.unique(days)
    weekdays = np.bincount((open_days - np.datetime64("1970-01-05")).astype(int) % 7, minlength=7)
    # An exchange may open on an occasional Saturday. Under two weeks, an absent weekday may be a gap.
    is_working_day = weekdays > weekdays.max() / 10 if len(open_days) >= 10 else np.ones(7, bool)
    holiday_count = 0 if is_working_day.all() else MAX_HOLIDAY_DAYS
    is_next_day = np.busday_count(days[:-1], days[1:], weekmask=is_working_day) <= 1 + holiday_count
    if is_daily:
        return is_next_day
    clock = times - days
    is_overnight = days[1:] > days[:-1]
    if is_overnight.sum() < 3:
        return np.zeros_like(is_overnight)
    closing, opening = get_median_step(clock[:-1][is_overnight]), get_median_step(clock[1:][is_overnight])
    return is_overnight & is_next_day & (clock[:-1] >= closing) & (clock[1:] <= opening)
