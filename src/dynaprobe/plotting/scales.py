"""Axis limits and ticks for estimates with intervals."""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from dynaprobe.core.arrays import Array

# Axis limits are clipped to these bounds, so that an outlier does not compress the other estimates.
DEFAULT_BOUNDS = (-1.0, 2.0)
UNBOUNDED = (-np.inf, np.inf)
PLAIN_FORMATTER = FuncFormatter(lambda value, _: f"{round(value, 10) + 0:,g}".replace("-", "−"))


def stack_interval(table: xr.Dataset, variable: str) -> Array:
    """Stack `variable` and its lower and upper bounds along a new first axis. Absent bounds are NaN."""
    estimate = table[variable]
    return np.array(
        [estimate, *(table.get(variable + suffix, estimate * np.nan) for suffix in ("_low", "_high"))]
    )


def compute_axis_limits(
    values: Sequence[Array],
    include: Sequence[float],
    bounds: tuple[float, float] = DEFAULT_BOUNDS,
    log: bool = False,
) -> tuple[float, float]:
    """Return axis limits that cover `include` and `values` with a margin. Linear limits are clipped to `bounds`."""
    visible = np.concatenate([include, *(np.ravel(array) for array in values)])
    visible = visible[np.isfinite(visible)]
    visible = np.log10(visible[visible > 0]) if log else visible.clip(*bounds)
    low, high = (visible.min(), visible.max()) if visible.size else (0.0, 1.0)
    margin = max(0.05 * (high - low), (1 - (high - low)) / 2 if log or high == low else 0.0)
    return (10 ** (low - margin), 10 ** (high + margin)) if log else (low - margin, high + margin)


def set_plain_ticks(axis: Axis, log: bool = False, max_ticks: int = 5) -> None:
    """Set at most `max_ticks` intervals with plain-text labels. Matplotlib's default log labels need math text."""
    if log:
        low, high = axis.get_view_interval()
        axis.set_major_locator(LogLocator(subs=(1, 3) if high < 50 * low else (1,), numticks=max_ticks))
    else:
        axis.set_major_locator(MaxNLocator(max_ticks, steps=[1, 2, 5, 10]))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(PLAIN_FORMATTER)
