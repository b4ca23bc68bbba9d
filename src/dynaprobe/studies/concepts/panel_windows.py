"""Cut the series of a panel into windows. All series are split at the same times, so none leaks another's future."""

from dataclasses import replace

import numpy as np

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.panel import Panel, concatenate_ranges, find_true_ranges
from dynaprobe.series.splits import SPLITS, compute_split_ends
from dynaprobe.studies.concepts.columns import compute_channel_values
from dynaprobe.studies.concepts.windows import (
    MIN_WINDOWS,
    ConceptTask,
    ConceptWindows,
    compute_max_window_count,
)


def assign_row_splits(panel: Panel, target: str) -> Array:
    """Return each row's index in SPLITS. The splits hold 70%, 10% and 20% of the observed values of `target`."""
    times = panel.axis.values[concatenate_ranges(panel.starts, np.diff(panel.offsets))]
    observed_times = np.sort(times[~np.isnan(compute_channel_values(panel, target))])
    boundaries = np.minimum(compute_split_ends(len(observed_times))[:2], len(observed_times) - 1)
    return np.searchsorted(observed_times[boundaries], times, side="right").astype(np.int8)


def sample_panel_windows(panel: Panel, task: ConceptTask, row_splits: Array, split: str) -> ConceptWindows:
    """Return a random sample of the windows whose horizon lies in `split`. A look-back may precede the split."""
    is_observed = ~np.isnan(compute_channel_values(panel, task.channels[0]))
    first_rows, stop_rows = find_true_ranges(is_observed, panel.offsets)
    cutoff_counts = np.maximum(stop_rows - first_rows - task.lookback - task.horizon + 1, 0)
    cutoffs, is_in_split = (
        concatenate_ranges(first_rows + task.lookback, cutoff_counts),
        row_splits == SPLITS.index(split),
    )
    cutoffs = cutoffs[is_in_split[cutoffs] & is_in_split[cutoffs + task.horizon - 1]]
    counts = np.append(0, is_observed.cumsum())
    cutoffs = cutoffs[
        (counts[cutoffs - task.lookback] < counts[cutoffs])
        & (counts[cutoffs] < counts[cutoffs + task.horizon])
    ]
    if len(cutoffs) < MIN_WINDOWS[split]:
        raise DynaprobeError(
            f"The {split} split of the {len(panel):,} series has {len(cutoffs)} windows with a look-back of "
            f"{task.lookback} steps and a horizon of {task.horizon}; it needs {MIN_WINDOWS[split]}. The validation "
            'split is a tenth of the period. Lower "lookback" and "horizon", or use longer series.'
        )
    count = min(len(cutoffs), compute_max_window_count(task))
    cutoffs = np.sort(create_random_stream(0, "panel windows", split).choice(cutoffs, count, replace=False))
    series = np.searchsorted(panel.offsets, cutoffs, side="right") - 1
    return gather_panel_windows(panel, task, first_rows[series], cutoffs, task.horizon)


def gather_panel_windows(
    panel: Panel, task: ConceptTask, first_rows: Array, cutoff_rows: Array, step_count: int
) -> ConceptWindows:
    """Return the windows whose horizons start at `cutoff_rows`, each with shape (window,).

    A window reads the rows from `first_rows` until `step_count` steps after its cutoff. Its earlier and later steps
    repeat the nearest of those rows, at evenly spaced times.
    """
    series = np.searchsorted(panel.offsets, first_rows, side="right") - 1
    unclipped_rows = cutoff_rows[:, None] + np.arange(-task.lookback, task.horizon)
    rows = unclipped_rows.clip(first_rows[:, None], cutoff_rows[:, None] + step_count - 1)
    times = panel.axis[rows + (panel.starts - panel.offsets[:-1])[series, None]]
    step = np.diff(times.values[:, task.lookback - 1 : task.lookback + 1]).min()
    offsets = (unclipped_rows - rows) * step
    columns = (compute_channel_values(panel, channel) for channel in task.channels)
    times = replace(times, values=times.values + offsets, clock=times.clock + offsets)
    return ConceptWindows.from_rows(task, columns, times, rows, series, first_rows)
