"""Forecast error metrics. Each is a ratio of two sums, so that it can be pooled over any set of windows and steps."""

from collections.abc import Iterator

import numpy as np

from dynaprobe.core.arrays import Array

METRIC_NAMES = {
    "mase": "mean absolute scaled error",
    "sql": "scaled quantile loss",
    "wql": "weighted quantile loss",
    "mae": "mean absolute error",
    "mse": "mean squared error",
    "bias": "mean of the forecast minus the actual value",
}
QUANTILE_METRICS = ("sql", "wql")
SCALED_METRICS = ("mase", "sql")

# The numerator's and the denominator's terms, of equal shapes. Both are 0 where a value does not count.
type Terms = tuple[Array, Array]


def build_mean_terms(values: Array) -> Terms:
    """Return the terms of the mean of `values` without its NaNs."""
    is_defined = ~np.isnan(values)
    return np.where(is_defined, values, 0), is_defined.astype(float)


def compute_quantile_loss(quantiles: Array, actual: Array, levels: Array, is_scored: Array) -> Array:
    """Return twice the pinball loss, averaged over the scored levels, with shape (window, horizon).

    Args:
        quantiles: Shape (window, horizon, quantile).
        actual: Shape (window, horizon). NaN gives NaN.
        levels: Shape (quantile,).
        is_scored: Shape (quantile,).
    """
    total = np.zeros(actual.shape)
    for index in np.flatnonzero(is_scored):
        residual = actual - quantiles[..., index]
        total += residual * (levels[index] - (residual < 0))
    return 2 * total / is_scored.sum()


def build_mase_terms(median: Array, actual: Array, scale: Array) -> Terms:
    """Return MASE's terms for arrays of shape (window, horizon), and `scale` of shape (window,)."""
    return build_mean_terms(np.abs(median - actual) / scale[:, None])


def iterate_metric_terms(
    median: Array, quantile_loss: Array, actual: Array, scale: Array
) -> Iterator[tuple[str, Terms]]:
    """Yield each metric's name and its terms, of shape (window, horizon).

    Args:
        median: The point forecast, shape (window, horizon).
        quantile_loss: The result of `compute_quantile_loss`, or NaN throughout for a point model.
        actual: Shape (window, horizon), with NaN where the target is missing.
        scale: Shape (window,), with NaN where the scaled metrics leave a window out.
    """
    error = median - actual
    yield "mase", build_mase_terms(median, actual, scale)
    yield "sql", build_mean_terms(quantile_loss / scale[:, None])
    loss, is_defined = build_mean_terms(quantile_loss)
    yield "wql", (loss, np.where(is_defined, np.abs(actual), 0))
    yield "mae", build_mean_terms(np.abs(error))
    yield "mse", build_mean_terms(np.square(error))
    yield "bias", build_mean_terms(error)


def sum_over_horizon(terms: Terms) -> Terms:
    """Return terms of shape (window,), from terms of shape (window, horizon)."""
    return terms[0].sum(1), terms[1].sum(1)
