"""Undo daylight saving in times that carry no zone."""

import numpy as np
import pandas as pd

from dynaprobe.core.arrays import Array
from dynaprobe.series.gaps import get_median_step
from dynaprobe.series.time_axis import TimeAxis, get_standard_offset

# One zone for each common daylight-saving rule.
ZONES = (
    *("Europe/Berlin", "Europe/London", "Europe/Helsinki"),
    *("America/New_York", "Australia/Sydney", "Pacific/Auckland"),
)
HOUR = np.timedelta64(1, "h")


def may_follow_daylight_saving(axis: TimeAxis) -> bool:
    """Return whether the distinct sorted times have no zone, and have steps of an hour or less."""
    is_naive = axis.scale == "plain" and axis.values.dtype.kind == "M"
    return is_naive and bool((np.diff(axis.values) <= HOUR).any())


def convert_to_standard_time(
    times: Array, series: Array, is_empty: Array, notes: list[str]
) -> TimeAxis | None:
    """Return standard times if a zone's clock changes explain skipped or repeated hours, and otherwise None.

    Args:
        times: Each row's local time. The rows are sorted by series, and then by time.
        series: Each row's series.
        is_empty: Whether a row has no value. Such a row in a skipped hour is a placeholder, and gets NaT.
        notes: Receives a note if the times are converted.
    """
    is_within, elapsed = series[1:] == series[:-1], np.diff(times)
    if not (is_forward := is_within & (elapsed > np.timedelta64(0, "s"))).any():
        return None
    step = get_median_step(elapsed[is_forward])
    is_irregular = is_within & (elapsed != step)
    suspects = pd.DatetimeIndex(times[1:][is_irregular])
    if step > HOUR or not ((suspects.day_of_week == 6) & (suspects.hour < 5)).any():
        return None
    is_first_occurrence = np.append(True, is_forward | ~is_within)
    for zone in ZONES:
        zoned = pd.DatetimeIndex(times).tz_localize(zone, ambiguous=is_first_occurrence, nonexistent="NaT")
        if not is_empty[zoned.isna()].all():
            continue
        standard, exists = zoned.tz_convert(None).to_numpy() + get_standard_offset(zone), zoned.notna()
        steps = np.diff(standard[exists][np.lexsort((standard[exists], series[exists]))])
        if np.count_nonzero((np.diff(series[exists]) == 0) & (steps != step)) < np.count_nonzero(
            is_irregular
        ):
            notes.append("The clock follows daylight saving; times are converted to standard (winter) time.")
            return TimeAxis(standard, times, "standard", zone)
    return None
