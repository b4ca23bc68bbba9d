"""Safe division, and the standardization and moments of series along the last axis."""

import numpy as np

from dynaprobe.core.arrays import Array


def divide_or_nan(numerator: Array, denominator: Array) -> Array:
    """Return the quotient, or NaN where `denominator` is 0."""
    return numerator / np.where(denominator == 0, np.nan, denominator)


def divide_or_zero(numerator: Array, denominator: Array) -> Array:
    """Return the quotient, or 0 where `denominator` is not positive, as it is for a constant window."""
    return numerator / np.where(denominator > 0, denominator, np.inf)


def center_series(x: Array) -> Array:
    """Subtract each series' mean. A constant series becomes exactly 0, even if its mean has rounding error."""
    x = x - x[..., :1]
    return x - x.mean(-1, keepdims=True)


def standardize_series(x: Array) -> Array:
    """Scale each series to mean 0 and variance 1. A constant series becomes 0."""
    x = center_series(x)
    return divide_or_zero(x, np.sqrt((x * x).mean(-1, keepdims=True)))


def compute_skewness(z: Array) -> Array:
    """Return the skewness of standardized series, (..., time) → (...)."""
    return (z * z * z).mean(-1)


def compute_kurtosis(z: Array) -> Array:
    """Return the kurtosis of standardized series, (..., time) → (...). It is 3 for a normal distribution."""
    return np.square(z * z).mean(-1)
