"""The level from which a change of the target is forecast."""

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.studies.concepts.windows import ConceptWindows

ANCHORS = ("none", "mean", "last")
# A target drifts if the means of this many consecutive periods explain this fraction of its variance.
DRIFT_PERIOD_COUNT, MIN_DRIFT_FRACTION = 10, 0.5


def compute_anchor_level(windows: ConceptWindows, anchor: str) -> Array:
    """Return the level from which a change is forecast, with shape (window, 1).

    It is the training median for the anchor "none", and otherwise the look-back's mean or last value.
    """
    target = windows.past[:, :, 0]
    if anchor == "none":
        return np.full((len(windows), 1), windows.task.medians[0])
    return target.mean(1, keepdims=True) if anchor == "mean" else target[:, -1:]


def select_anchor(train: ConceptWindows) -> str:
    """Return the anchor whose level has the lowest MAE as a forecast of the training windows."""
    return min(
        ANCHORS, key=lambda anchor: np.nanmean(np.abs(train.target - compute_anchor_level(train, anchor)))
    )


def has_several_series(windows: ConceptWindows) -> bool:
    return bool(np.ptp(windows.series))


def has_unstable_level(train: ConceptWindows) -> bool:
    """Return whether the target's level does not generalize: it drifts, or the windows come from several series."""
    if has_several_series(train):
        return True
    target = train.past[:, :, 0]
    period_means = [period.mean() for period in np.array_split(target, min(DRIFT_PERIOD_COUNT, len(target)))]
    return bool(np.var(period_means) > MIN_DRIFT_FRACTION * target.var())


def fit_blend_weights(past: Array, future: Array) -> Array:
    """Return the least-squares weight of the last value against the look-back's mean, from 0 to 1, for each lead.

    Args:
        past: Shape (window, lookback). The target minus the mean of its look-back.
        future: Shape (window, horizon). The same over the horizon, and NaN where it is unobserved.
    """
    last = past[:, -1:] * ~np.isnan(future)
    return (np.nansum(last * future, 0) / np.square(last).sum(0).clip(np.finfo(float).tiny)).clip(0, 1)
