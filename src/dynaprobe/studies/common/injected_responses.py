"""The stage that scores the forecasts of injected windows."""

import xarray as xr

from dynaprobe.analysis.response.injection import score_injection

# The attributes of a forecast file that its scores and the tables repeat, with their long names.
FORECAST_ATTRIBUTES = {
    "forecast_method": "method of the model that made the forecasts",
    "model_notes": "mismatch between the checkpoint and the data set",
}


def score_injected_pairs(
    forecasts: xr.Dataset, pairs: xr.Dataset, *, draws: int, seed: int, span_channels: bool
) -> xr.Dataset:
    """Return both gains and their controls by (component, strength), with the `FORECAST_ATTRIBUTES`."""
    scores = score_injection(forecasts, pairs, draws=draws, seed=seed, span_channels=span_channels)
    return scores.assign_attrs({name: forecasts.attrs.get(name, "") for name in FORECAST_ATTRIBUTES})
