"""The stage that forecasts real windows with and without an injected component."""

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.models.extraction import forecast_contexts, forecast_pairs
from dynaprobe.models.forecaster import MEDIAN_ONLY, Forecaster


def forecast_injected_pairs(model: Forecaster, pairs: xr.Dataset) -> xr.Dataset:
    """Forecast `pairs` as the model is deployed, with the median of `predict_quantiles`.

    Args:
        model: The forecaster. A frequency that it was loaded with overrides that of the data.
        pairs: The matched pairs of one data set.

    Returns:
        `forecast` and `forecast_b`, and `forecast_repeat`, which repeats `forecast` in other batches. The attribute
        `model_notes` states if the checkpoint was not pretrained on the data's frequency.
    """
    frequency = model.frequency or pairs.attrs.get("frequency") or None
    series_count, context, horizon = (pairs.sizes[dim] for dim in ("series", "time", "horizon"))

    def predict_median(x: Array, horizon: int) -> Array:
        return model.predict_quantiles(x, horizon, MEDIAN_ONLY, frequency=frequency)[..., 0]

    forecasts = forecast_pairs(model, pairs, predict_median)
    order = np.roll(np.arange(series_count)[::-1], series_count // 3)
    reordered = pairs["context"].load().isel(series=order)
    repeat = forecast_contexts(
        model, reordered, horizon, predict_median, "forecast of series A in other batches"
    )
    return forecasts.assign(forecast_repeat=repeat.isel(series=order.argsort())).assign_attrs(
        forecast_method="predict_quantiles",
        model_notes=model.describe_frequency_mismatch(frequency, context, horizon),
    )
