"""The baselines: statistics of each window, which are probed in the same way as a model's layers.

A shift has a random sign, and a linear probe cannot compute an absolute value, so differences and slopes are
stored as magnitudes.
"""

import warnings

import numpy as np
import xarray as xr
from statsmodels.stats.diagnostic import breaks_cusumolsresid
from statsmodels.tsa.stattools import adfuller, kpss

from dynaprobe.core.arrays import Array
from dynaprobe.core.store import pack_layers
from dynaprobe.stats.moments import compute_kurtosis, compute_skewness
from dynaprobe.stats.window_statistics import (
    POWER_FLOOR,
    compute_lagged_product,
    compute_log_power,
    compute_peak_power_fraction,
    compute_periodogram,
    compute_segment_means,
    compute_segment_variances,
)
from dynaprobe.studies.shifts.experiments import BASELINES


def extract_baseline_features(dataset: xr.Dataset) -> xr.Dataset:
    """Return the baselines' features of the windows in `dataset`, stored with one layer per baseline."""
    context = dataset["context"]
    # The first cell of every dataset is the stable regime.
    stationary = context.values[0, dataset["split"].values == "train"]
    return pack_layers(
        "features", "the baseline", ("cell", "series"), compute_baseline_features(context.values, stationary)
    )


def compute_baseline_features(context: Array, stationary: Array) -> dict[str, Array]:
    """Return each baseline's float32 features, shape (..., feature), for `context` of shape (..., time).

    `stationary` holds training windows without a shift, which give the center of the control chart.
    """
    rows, center = context.reshape(-1, context.shape[-1]), _compute_level_and_scale(stationary).mean(axis=0)
    batches = [_compute_batch_features(batch, center) for batch in np.array_split(rows, 1 + len(rows) // 512)]
    return {
        name: np.concatenate(features, dtype=np.float32).reshape(*context.shape[:-1], -1)
        for name, features in zip(BASELINES, zip(*batches, strict=True), strict=True)
    }


def run_stationarity_tests(z: Array) -> Array:
    """Return ADF, KPSS, and the CUSUMs of the values and their squares, shape (window, 4), for (window, time)."""
    z = z - z.mean(axis=1, keepdims=True)
    with warnings.catch_warnings():
        # statsmodels warns about exact fits, and about p-values outside its tables, which are unused here.
        warnings.simplefilter("ignore")
        statistics = [
            (
                adfuller(window, maxlag=1, autolag=None)[0],
                kpss(window, nlags="legacy")[0],
                breaks_cusumolsresid(window)[0],
                breaks_cusumolsresid(window**2 - np.mean(window**2))[0],
            )
            for window in z
        ]
    # A constant input gives 0/0, such as the squares of a window whose values are all −1 or 1.
    return np.nan_to_num(statistics)


def _compute_level_and_scale(x: Array) -> Array:
    """Return asinh(mean) and log(deviation). The compression bounds the features of explosive windows (ϕ > 1)."""
    return np.column_stack([np.arcsinh(x.mean(axis=1)), np.log(x.std(axis=1))])


def _compute_batch_features(x: Array, center: Array) -> tuple[Array, ...]:
    mean, deviation = x.mean(axis=1, keepdims=True), x.std(axis=1, keepdims=True)
    z = (x - mean) / deviation
    first_mean, second_mean = compute_segment_means(z, 2)
    time, lag_1 = np.linspace(-0.5, 0.5, x.shape[1]), compute_lagged_product(z, z, 1)
    shape = np.column_stack([compute_skewness(z), compute_kurtosis(z)])
    drift = np.abs(np.column_stack([second_mean - first_mean, z @ time / (time @ time)]))
    moments = np.hstack([_compute_level_and_scale(x), shape])
    dynamics = np.column_stack([moments, np.arcsinh(drift * deviation), _compute_log_variance_gap(z), lag_1])
    residuals = z[:, 1:] - lag_1[:, None] * z[:, :-1]
    return (
        moments,
        dynamics,
        np.column_stack(
            [
                shape,
                drift,
                _compute_log_variance_gap(z),
                lag_1,
                _compute_log_variance_gap(residuals),
                _compute_log_fisher_g(residuals),
            ]
        ),
        np.arcsinh(run_stationarity_tests(z)),
        np.hstack([dynamics, np.abs(moments[:, :2] - center)]),
    )


def _compute_log_variance_gap(z: Array) -> Array:
    """Return the absolute difference between the log variances of the two halves of each window."""
    first, second = compute_log_power(compute_segment_variances(z, 2))
    return np.abs(second - first)


def _compute_log_fisher_g(z: Array) -> Array:
    """Return the log of Fisher's g, the fraction of the periodogram's power in its highest bin."""
    return np.log(compute_peak_power_fraction(compute_periodogram(z) + POWER_FLOOR))
