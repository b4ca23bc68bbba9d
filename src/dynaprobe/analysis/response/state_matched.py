"""The state-matched response: a forecast's change along the conditional reference's, at an equal last state."""

import numpy as np
import xarray as xr

from dynaprobe.analysis.response import gains
from dynaprobe.analysis.response.forecast_error import validate_forecast
from dynaprobe.core.arrays import Array
from dynaprobe.models.extraction import forecast_contexts
from dynaprobe.models.forecaster import Forecaster
from dynaprobe.stats.intervals import (
    build_reason_variable,
    draw_bootstrap_weights,
    merge_variables,
    summarize_draws,
)

SMALL_RESPONSE_REASON = (
    "at an equal state, the parameter changes the conditional reference's centered forecast by under "
    f"{gains.MIN_RELATIVE_RESPONSE:.0%} of the context's standard deviation"
)


def measure_state_matched_response(
    model: Forecaster, pairs: xr.Dataset, *, draws: int, seed: int
) -> xr.Dataset:
    """Return `state_matched_response` and `state_matched_error` by parameter, with intervals.

    The response is 0 for a forecaster that tracks only the state, and 1 for the conditional reference. The error is
    1 for the former and 0 for the latter.

    Args:
        model: The forecaster.
        pairs: The result of `generate_state_matched_pairs`.
        draws: The number of bootstrap samples.
        seed: The seed of the bootstrap.
    """
    reference, scale = pairs["oracle_change"].values, pairs["scale"].values[:, None]
    is_small = ~gains.has_centered_response(reference, pairs["context"].values)
    reasons = np.where((pairs["reason"] == "") & is_small, SMALL_RESPONSE_REASON, pairs["reason"])
    weights = draw_bootstrap_weights(pairs.sizes["series"], draws=draws, seed=seed)
    response, error = (
        xr.DataArray(np.full((len(reference), len(weights)), np.nan), dims=("parameter", "draw"))
        for _ in range(2)
    )

    def forecast_series(contexts: xr.DataArray) -> Array:
        forecast = forecast_contexts(model, contexts, reference.shape[-1], model.forecast, "forecast")
        return validate_forecast(forecast.values, reference.shape[1:])

    defined_indices = np.flatnonzero(reasons == "")
    forecast_a = forecast_series(pairs["context"]) if len(defined_indices) else np.empty(0)
    for p in defined_indices:
        change = forecast_series(pairs["context_b"][p]) - forecast_a
        q, r = (gains.center_over_horizon(values / scale) for values in (change, reference[p]))
        response[p] = gains.compute_pooled_gain(q, r, weights)
        error[p] = gains.compute_relative_error(q, r, weights)
    return merge_variables(
        pairs["parameter"].coords,
        summarize_draws("state_matched_response", response, "state-matched response", keep_draws=True),
        build_reason_variable("state_matched_response", xr.DataArray(reasons, dims="parameter")),
        summarize_draws("state_matched_error", error, "relative error of the state-matched forecast change"),
        build_reason_variable("state_matched_error", xr.DataArray(reasons, dims="parameter")),
    ).assign_attrs(forecast_method="forecast")
