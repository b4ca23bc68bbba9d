"""Temporal and spectral statistics of windows. Inputs have shape (..., time)."""

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.stats.moments import (
    center_series,
    compute_kurtosis,
    compute_skewness,
    divide_or_zero,
    standardize_series,
)

# Added to a variance or power before its logarithm, because part of a standardized window can be constant.
POWER_FLOOR = 1e-8


def compute_log_power(power: Array) -> Array:
    """Return log(`power` + POWER_FLOOR), for a variance or spectral power of standardized windows."""
    return np.log(power + POWER_FLOOR)


def compute_shape_moments(x: Array) -> tuple[Array, Array]:
    """Standardize each window, and return its skewness and its kurtosis, each of shape (...)."""
    z = standardize_series(x)
    return compute_skewness(z), compute_kurtosis(z)


def compute_lagged_product(earlier: Array, later: Array, lag: int = 0) -> Array:
    """Return the mean of `earlier[t] * later[t + lag]`, shape (...), for `lag` >= 0.

    For standardized windows this is the cross-correlation at `lag`, or the autocorrelation if both are the same.
    """
    return (earlier[..., : earlier.shape[-1] - lag] * later[..., lag:]).mean(axis=-1)


def compute_autocorrelation(x: Array, max_lag: int) -> Array:
    """Return the biased sample autocorrelation at lags 1 to min(`max_lag`, time - 1), shape (..., lag)."""
    length = x.shape[-1]
    power = np.abs(np.fft.rfft(standardize_series(x), 2 * length)) ** 2
    return np.fft.irfft(power)[..., 1 : 1 + min(max_lag, length - 1)] / length


def compute_total_variation(x: Array) -> Array:
    """Return the sum of the absolute first differences, shape (...)."""
    return np.abs(np.diff(x)).sum(axis=-1)


def compute_leading_coefficient(x: Array, degree: int) -> Array:
    """Return the leading coefficient of the least-squares line (`degree` 1) or parabola (2), shape (...)."""
    basis = center_series(center_series(np.arange(x.shape[-1], dtype=float)) ** degree)
    return center_series(x) @ divide_or_zero(basis, basis @ basis)


def compute_segment_means(x: Array, segment_count: int) -> Array:
    """Return the mean of each of `segment_count` nearly equal segments, shape (segment, ...)."""
    return np.array([segment.mean(axis=-1) for segment in np.array_split(x, segment_count, axis=-1)])


def compute_segment_variances(x: Array, segment_count: int) -> Array:
    """Return the variance of each of `segment_count` nearly equal segments, shape (segment, ...)."""
    return np.array([segment.var(axis=-1) for segment in np.array_split(x, segment_count, axis=-1)])


def compute_spectrum(x: Array) -> Array:
    """Return the Fourier coefficients for 1 to time // 2 cycles per window, shape (..., frequency)."""
    return np.fft.rfft(x)[..., 1:]


def compute_periodogram(x: Array) -> Array:
    """Return the squared magnitude of `compute_spectrum(x)`, shape (..., frequency)."""
    return np.abs(compute_spectrum(x)) ** 2


def compute_peak_power_fraction(periodogram: Array) -> Array:
    """Return Fisher's g, the fraction of the power in the strongest bin, shape (...). It is 0 without power."""
    return divide_or_zero(periodogram.max(axis=-1), periodogram.sum(axis=-1))
