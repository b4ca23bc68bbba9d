"""Merge rows that have the same series and time, or refuse them if they conflict."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.columns import ValueColumns
from dynaprobe.series.io.options import DuplicatePolicy
from dynaprobe.series.io.patterns import format_count, format_names
from dynaprobe.series.time_axis import TimeAxis

MAX_CONFLICT_FRACTION = 0.001


def merge_duplicates(
    columns: ValueColumns,
    first_rows: Array,
    source_index: pd.Index,
    times: TimeAxis,
    policy: DuplicatePolicy | None,
    list_candidates: Callable[[], list[str]],
    notes: list[str],
) -> ValueColumns:
    """Return one row for each group of sorted rows with the same series and time.

    Args:
        columns: The values of the sorted rows.
        first_rows: The first row of each group.
        source_index: Each row's line or row number in the source.
        times: Each row's time.
        policy: How to merge conflicting values. With None, only rare and isolated conflicts are accepted.
        list_candidates: Returns the columns that could distinguish the rows, for the error message.
        notes: Receives the counts.
    """
    sizes = np.diff(first_rows, append=len(source_index))
    merged, has_conflict, conflict_count = {}, np.zeros(len(first_rows), bool), 0
    for name, values in columns.values.items():
        merged[name] = np.fmax.reduceat(values, first_rows)
        differs = np.fmin.reduceat(values, first_rows) < merged[name]
        merged[name][differs] = np.nan
        has_conflict |= differs
        conflict_count += int(differs.sum())
    conflicts = np.flatnonzero(has_conflict)
    surplus_count = int((sizes[conflicts] - 1).sum())
    # A run of conflicts is a second series or a part of the time that was missed, and not an input error.
    is_isolated = (
        surplus_count <= max(1, MAX_CONFLICT_FRACTION * len(sizes)) and not (np.diff(conflicts) <= 2).any()
    )
    first = first_rows[conflicts[0]] if len(conflicts) else 0
    numbers = sorted(source_index[first : first + 2])
    location = f"{source_index.name}s {numbers[0]} and {numbers[-1]}"
    if policy is None and not is_isolated:
        candidates = list_candidates()
        raise DynaprobeError(
            f"{format_count(surplus_count, 'row')} repeat an earlier row's time with different values, such as "
            f"{times[first : first + 1].to_source_index()[0]} in {location}. "
            + (f"The columns {format_names(candidates, 5)} could distinguish them. " if candidates else "")
            + 'If several series are stacked, name their identifiers in "id_column". If the time is '
            'incomplete, name all its columns in "time_column". To merge the rows, set "duplicates" to sum, mean, '
            "first, last or missing."
        )
    outcome = ""
    if policy not in (None, "missing"):
        merged = _aggregate_groups(columns, sizes, source_index, policy)
        outcome = f' with duplicates="{policy}"'
    elif conflict_count:
        outcome = f"; {format_count(conflict_count, 'conflicting value')} became missing, first in {location}"
    notes.append(f"Merged {format_count(len(source_index) - len(sizes), 'repeated timestamp')}{outcome}.")
    return replace(columns, values=merged)


def _aggregate_groups(
    columns: ValueColumns, sizes: Array, source_index: pd.Index, policy: str
) -> dict[str, Array]:
    """Aggregate in the source's order. With sum or mean, a covariate is averaged, or has its last label."""
    order = np.argsort(source_index, kind="stable")
    groups = np.repeat(np.arange(len(sizes)), sizes)[order]
    merged = {}
    for name, values in columns.values.items():
        grouped, method = pd.Series(values[order]).groupby(groups), policy
        if name not in columns.targets and policy in ("sum", "mean"):
            method = "last" if name in columns.categories else "mean"
        merged[name] = grouped.agg(method).where(grouped.count() > 0).to_numpy(copy=True)
    return merged
