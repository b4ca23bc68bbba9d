"""Scores how far a forecast continues a component that was added to a real series."""

import numpy as np
import xarray as xr

from dynaprobe.analysis.response import gains
from dynaprobe.analysis.response.forecast_error import compute_scaled_errors, validate_forecast
from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.stats.blocks import SPAN_CHANNELS, Blocks
from dynaprobe.stats.intervals import attach_long_name, draw_bootstrap_weights, merge_variables
from dynaprobe.stats.weighted import compute_weighted_mean

SETTING_DRAWS = ("component", "strength", "draw")
INJECTION_SCORES = {name: gains.MEASURE_NAMES[name] for name in ("gain", "error", "direction")} | {
    "raw_gain": "uncentered pooled gain, which scores both the level and the shape of the forecast change",
    "raw_error": "uncentered relative error of the forecast change",
    "sign_agreement": "fraction of windows whose forecast moves in the component's direction",
    "gain_no_injection": "pooled gain with nothing injected",
    "gain_shuffled": "pooled gain against another window's component",
    "mase": "mean absolute scaled error on the injected series",
}
SCORE_LIMITS = gains.MEASURE_LIMITS | {
    "raw_error": (0, np.inf),
    "sign_agreement": (0, 1),
    "mase": (0, np.inf),
}
HEADLINE_SCORES = ("gain", "raw_gain")


def score_injection(
    forecasts: xr.Dataset, dataset: xr.Dataset, *, draws: int, seed: int, span_channels: bool = SPAN_CHANNELS
) -> xr.Dataset:
    """Return each score in INJECTION_SCORES by component and strength, with block bootstrap intervals.

    `gain` is centered over the horizon, so for a trend it scores only the slope. `raw_gain` and `sign_agreement`
    also count the level, which holds almost all of a trend's energy.

    Args:
        forecasts: Holds `forecast` and `forecast_repeat` (series, horizon) for the backgrounds, and `forecast_b`
            (component, strength, series, horizon) for the injected series.
        dataset: The result of `injection_pairs`.
        draws: The number of bootstrap samples.
        seed: The seed of the bootstrap and of the shuffled control.
        span_channels: Whether a bootstrap block covers all channels, instead of one.
    """
    blocks = Blocks.from_windows(dataset, span_channels, dataset.sizes["time"] + dataset.sizes["horizon"])
    weights = draw_bootstrap_weights(blocks.labels, draws=draws, seed=seed)
    future, component = dataset["future"].values, _transpose_by_setting(dataset["reference"])
    forecast = validate_forecast(forecasts["forecast"].values, future.shape)
    repeat = validate_forecast(forecasts["forecast_repeat"].values, future.shape)
    injected = validate_forecast(_transpose_by_setting(forecasts["forecast_b"]), component.shape)

    # Dividing by each context's standard deviation keeps a channel with large units from dominating the sums.
    deviation = dataset["deviation"].values[:, None]
    q, r = (injected - forecast) / deviation, component / deviation

    scores = gains.compute_response_measures(q, r, weights)
    repeat_change, other_r = (repeat - forecast) / deviation, r[..., _draw_derangement(len(future), seed), :]
    season = dataset["season"].values if "season" in dataset else 1
    contexts = _transpose_by_setting(dataset["context_b"])
    scores |= {
        "raw_error": gains.compute_relative_error(q, r, weights),
        "sign_agreement": compute_weighted_mean(
            (gains.compute_inner_product(q, r) > 0).astype(float), weights
        ),
        "gain_no_injection": gains.compute_response_measures(repeat_change, r, weights)["gain"],
        "gain_shuffled": gains.compute_response_measures(q, other_r, weights)["gain"],
        "mase": compute_weighted_mean(
            compute_scaled_errors(injected, future + component, contexts, season), weights
        ),
    }
    score_draws = {name: xr.DataArray(scores[name], dims=SETTING_DRAWS) for name in INJECTION_SCORES}
    return merge_variables(
        dataset["component"].coords,
        dataset["strength"].coords,
        *(
            blocks.summarize_draws(
                name,
                score_draws[name],
                long_name,
                limits=SCORE_LIMITS.get(name, (-np.inf, np.inf)),
                keep_draws=name in HEADLINE_SCORES,
            )
            for name, long_name in INJECTION_SCORES.items()
        ),
        blocks.build_reason_variable(
            "gain", score_draws["gain"].isel(draw=0), "the component is constant over the horizon"
        ),
        blocks.build_reason_variable(
            "raw_gain", score_draws["raw_gain"].isel(draw=0), "the component is 0 over the horizon"
        ),
        {"blocks": attach_long_name(xr.DataArray(blocks.count), "number of resampled blocks")},
    )


def _transpose_by_setting(values: xr.DataArray) -> Array:
    return values.transpose("component", "strength", "series", ...).values


def _draw_derangement(count: int, seed: int) -> Array:
    """Return a random permutation without fixed points, which would inflate the shuffled control's gain."""
    cycle = create_random_stream(seed, "shuffled references").permutation(count)
    return np.roll(cycle, 1)[np.argsort(cycle)]
