"""The horizon, season, context and window count that suit a panel's frequency and lengths."""

import numpy as np

from dynaprobe.core.arrays import MIN_BOOTSTRAP_BLOCKS, Array
from dynaprobe.series.frequency import DAY, WEEK, Frequency

DEFAULT_CONTEXT = 512
MAX_DEFAULT_CONTEXT = 4096
MAX_DEFAULT_HORIZON = 96
HORIZON_WITHOUT_FREQUENCY = 24
# The default window count aims at this many windows over all series.
TOTAL_WINDOW_COUNT = 300
MAX_DEFAULT_WINDOW_COUNT = 100


def choose_horizon(frequency: Frequency, lengths: Array) -> int:
    """Return the usual horizon for `frequency`, shortened until a series of median length allows an interval."""
    if frequency.seconds is None:
        horizon = HORIZON_WITHOUT_FREQUENCY
    elif frequency.month_count:
        horizon = max(frequency.season, 3)
    elif frequency.seconds >= WEEK:
        horizon = 13
    elif frequency.seconds >= DAY:
        horizon = max(2 * frequency.season, 7)
    else:
        horizon = (
            min(frequency.season, MAX_DEFAULT_HORIZON) if frequency.season > 1 else HORIZON_WITHOUT_FREQUENCY
        )
    # With enough series to resample, the interval does not need several windows in each.
    window_count = 2 if len(lengths) >= MIN_BOOTSTRAP_BLOCKS else MIN_BOOTSTRAP_BLOCKS
    return int(np.clip(np.median(lengths) // (2 * window_count), 1, horizon))


def choose_season(frequency: Frequency, lengths: Array, horizon: int) -> int:
    """Return the usual season for `frequency`, or 1 if a series of median length has under 1.5 seasons of history."""
    return frequency.season if np.median(lengths) - horizon >= 1.5 * frequency.season else 1


def choose_context(season: int, horizon: int, max_history: int) -> int:
    """Return `DEFAULT_CONTEXT`, extended to three seasons or horizons, and limited to the longest history."""
    context = max(DEFAULT_CONTEXT, min(3 * max(season, horizon), MAX_DEFAULT_CONTEXT), season + 1)
    return min(context, max_history)


def choose_window_count(lengths: Array, horizon: int, step: int, season: int) -> int:
    """Return the number of windows per series.

    The windows stay in the last half of a series of median length. They extend further back only to reach the
    `MIN_BOOTSTRAP_BLOCKS` windows that an interval needs, and then still leave two seasons of history.
    """
    length = int(np.median(lengths))

    def count_windows(min_history: int) -> int:
        return max(1, (length - horizon - min_history) // step + 1)

    min_history = max(2 * season, horizon, length // 4)
    available = max(
        count_windows(max(length // 2, min_history)), min(MIN_BOOTSTRAP_BLOCKS, count_windows(min_history))
    )
    affordable = np.clip(
        -(-TOTAL_WINDOW_COUNT // len(lengths)), MIN_BOOTSTRAP_BLOCKS, MAX_DEFAULT_WINDOW_COUNT
    )
    return int(min(available, affordable))
