"""The validation of forecasts, and their mean absolute scaled error (MASE)."""

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.stats.moments import divide_or_nan


def compute_scaled_errors(forecast: Array, future: Array, context: Array, season: Array | int = 1) -> Array:
    """Return each series' MASE, shape (..., series), scaled by the seasonal naive error within the context.

    Args:
        forecast: Shape (..., series, horizon).
        future: The true values, shape (..., series, horizon).
        context: Shape (..., series, time).
        season: The period in steps, for all series or for each. If it is NaN or too long for the context, 1 is used.
    """
    lags = np.broadcast_to(np.nan_to_num(season).round().astype(int), context.shape[:-1])
    lags = np.where((lags >= 1) & (lags < context.shape[-1]), lags, 1)
    naive_errors = np.empty(lags.shape)
    for lag in np.unique(lags):
        rows = context[lags == lag]
        naive_errors[lags == lag] = np.abs(rows[:, lag:] - rows[:, :-lag]).mean(axis=-1)
    return divide_or_nan(np.abs(forecast - future).mean(axis=-1), naive_errors)


def validate_forecast(forecast: Array, shape: tuple[int, ...]) -> Array:
    """Return `forecast` in float64, or raise an error unless it is finite and has the expected `shape`."""
    forecast = np.asarray(forecast, dtype=np.float64)
    if forecast.shape != shape:
        raise DynaprobeError(
            f"The forecasts have shape {forecast.shape}; the dataset needs {shape}. "
            "Forecast this dataset at its horizon."
        )
    if not np.isfinite(forecast).all():
        raise DynaprobeError("The forecasts hold NaN or infinite values. Check the model on these series.")
    return forecast
