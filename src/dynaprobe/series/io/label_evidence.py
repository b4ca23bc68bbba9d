"""Evidence on whether a column of labels identifies series, is a part of the time, or describes one series."""

import numpy as np
import pandas as pd

from dynaprobe.core.arrays import Array
from dynaprobe.series.gaps import find_irregular_steps, get_median_step
from dynaprobe.series.io.patterns import MONTH_NAME, CellKind, is_time_component_name
from dynaprobe.series.time_axis import TimeAxis

CALENDAR_LABEL = rf"{MONTH_NAME}|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?\.?|[ap]m|q[1-4]"
CLOCK_LABEL = r"\d\d?([:.h]\d\d)+( ?[-–] ?[\d:.h]+)?|\d\d? ?[ap]m"
FLAG_LABEL = r"true|false|yes|no|y|n|t|f|on|off|open|closed|[01]"
# The numbers of periods that divide a day or a year, with and without a leap hour or week.
PERIOD_COUNTS: dict[float, tuple[int, ...]] = {
    1: (24, 25, 48, 50, 96),
    365: (4, 12, 13, 52, 53),
    366: (4, 12, 13, 52, 53),
}
MIN_JUMP_RATIO = 4


def is_time_component(name: str, labels: pd.Series, kind: CellKind, axis: TimeAxis | None) -> bool:
    """Return whether the distinct `labels` of a column could subdivide the steps of `axis`."""
    labels = labels.dropna().str.strip()
    if is_time_component_name(name) or kind in ("date", "clock"):
        return True
    if labels.str.fullmatch(f"{CALENDAR_LABEL}|{CLOCK_LABEL}", case=False).all():
        return True
    if axis is None or len(axis.values) < 2:
        return False
    step = get_median_step(np.diff(axis.values))
    is_yearly = step.dtype.kind != "m" and step == 1 and 1700 < axis.values[0] < 2100
    day_count = step / np.timedelta64(1, "D") if step.dtype.kind == "m" else 365 * is_yearly
    is_numbered = (
        labels.str.contains(r"\d").all() and labels.str.replace(r"\d", "", regex=True).nunique() == 1
    )
    return bool(is_numbered and len(labels) in PERIOD_COUNTS.get(float(day_count), ()))


def is_calendar_label(name: str, codes: Array, labels: pd.Series, times: Array | None) -> bool:
    """Return whether a column is a flag or a calendar feature, which describes one series."""
    pattern = f"{CALENDAR_LABEL}|{CLOCK_LABEL}|{FLAG_LABEL}"
    if is_time_component_name(name) or labels.dropna().str.strip().str.fullmatch(pattern, case=False).all():
        return True
    if times is None or times.dtype.kind != "M":
        return False
    index, day_count = pd.DatetimeIndex(times), np.ptp(times) / np.timedelta64(1, "D")
    cycles = [field for field, days in ((index.day_of_week, 13), (index.month, 600)) if day_count >= days]
    return any((pd.Series(codes).groupby(field).nunique() == 1).all() for field in cycles)


def is_stacked(codes: Array, in_blocks: bool) -> bool:
    """Return whether the labels alternate in a fixed order or, with `in_blocks`, form one block each."""
    codes, distinct = pd.factorize(codes)
    is_alternating = (codes == np.arange(len(codes)) % len(distinct)).all()
    is_blocked = in_blocks and np.count_nonzero(np.diff(codes)) == len(distinct) - 1
    return bool(np.bincount(codes).min() > 2 and (is_alternating or is_blocked))


def is_regular_per_label(codes: Array, times: Array, needs_irregular_union: bool) -> bool:
    """Return whether each label's sorted `times` are evenly spaced, as for sensors with separate clocks."""
    elapsed = np.diff(times)
    is_forward = elapsed.astype(bool)
    if not is_forward.any() or len(pd.unique(codes)) > len(codes) / 10:
        return False
    irregularity = (np.count_nonzero(~is_forward) + find_irregular_steps(elapsed[is_forward]).sum()) / len(
        codes
    )
    if needs_irregular_union and irregularity < 0.05:
        return False
    steps = pd.Series(times).groupby(codes).diff().dropna().to_numpy()
    forward = steps[steps.astype(bool)]
    tolerance = irregularity / 5 if needs_irregular_union else 0.1
    # A label that seldom changes has the steps of the union.
    if not len(forward) or (
        not needs_irregular_union and get_median_step(forward) <= get_median_step(elapsed)
    ):
        return False
    return bool(np.count_nonzero(~find_irregular_steps(forward)) > (1 - tolerance) * len(steps))


def parse_leniently(column: pd.Series) -> pd.Series:
    """Return a column's numbers, with NaN for any cell that needs more than a decimal comma to parse."""
    texts = column if column.dtype.kind in "iuf" else column.astype("str").str.replace(",", ".")
    return pd.Series(pd.to_numeric(texts, errors="coerce").to_numpy(float, na_value=np.nan))


def restarts_at_changes(values: pd.Series, is_change: Array) -> bool:
    """Return whether `values` increase within each block of a label and fall between blocks, as a time does."""
    steps = np.diff(values)
    return bool(not is_change.all() and (steps[is_change] < 0).all() and (steps[~is_change] > 0).all())


def has_level_jumps(values: pd.Series, groups: Array, is_change: Array) -> bool:
    """Return whether values differ far more where the label changes than between the rows of one label.

    Args:
        values: A numeric column, in time order.
        groups: Each row's series and label, as one integer.
        is_change: Shape (row - 1,). Whether the next row has the same series and another label.
    """
    # A rare label, such as a holiday, may well coincide with outliers.
    if np.bincount(pd.factorize(groups)[0]).max() > 0.85 * len(groups):
        return False
    step = values.groupby(groups).diff().abs().mean()
    return bool(values.diff().abs()[1:][is_change].mean() > MIN_JUMP_RATIO * step)
