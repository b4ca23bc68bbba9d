"""Statistics under each row of a matrix of bootstrap weights."""

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.stats.moments import divide_or_nan


def compute_weighted_mean(values: Array, weights: Array) -> Array:
    """Return the mean of `values`, (..., series), under each row of `weights`, (draw, series): (..., draw)."""
    totals = values.reshape(-1, values.shape[-1]) @ weights.T
    return totals.reshape(*values.shape[:-1], len(weights)) / weights.sum(axis=1)


def compute_correlation(predicted: Array, actual: Array, weights: Array) -> Array:
    """Return Pearson's r under each row of `weights`, shape (..., draw).

    Args:
        predicted: Shape (..., series). Constant predictions give 0.
        actual: Broadcasts against `predicted`. Constant values give NaN.
        weights: Shape (draw, series).
    """
    # Subtracting the first value instead of the mean makes a constant exactly 0.
    x, y = np.broadcast_arrays(predicted - predicted[..., :1], actual - actual[..., :1])
    mx, my, mxx, myy, mxy = compute_weighted_mean(np.stack([x, y, x * x, y * y, x * y]), weights)
    variance_x, variance_y = np.maximum(mxx - mx**2, 0), np.maximum(myy - my**2, 0)
    r = np.nan_to_num(divide_or_nan(mxy - mx * my, np.sqrt(variance_x * variance_y)))
    return np.where(variance_y > 1e-12 * myy, r.clip(-1, 1), np.nan)
