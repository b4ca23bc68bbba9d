"""The covariate response: matched pairs that share a history, and differ in one future event."""

import numpy as np
import xarray as xr

from dynaprobe.analysis.response.gains import compute_pooled_gain, compute_relative_error
from dynaprobe.core.arrays import Array
from dynaprobe.core.progress import track_progress
from dynaprobe.core.store import build_dataset
from dynaprobe.models.forecaster import MEDIAN_ONLY, Forecaster
from dynaprobe.stats.intervals import draw_bootstrap_weights, merge_variables
from dynaprobe.stats.weighted import compute_weighted_mean
from dynaprobe.studies.explanation.events import EventDesign, EventWindows, fit_event_effects
from dynaprobe.studies.explanation.probe import probe_effect_size

KIND = "covariate_response"
# Each window gets the effect with both signs. A chance correlation between its events and its real values then adds
# equally to both forecasts, and cancels in the gain.
SIGNS = np.array([1.0, -1.0])
GRID_DIMS = ("strength", "event_count", "draw")


def measure_event_response(
    model: Forecaster, design: EventDesign, *, window_count: int, probe_window_count: int, draws: int
) -> xr.Dataset:
    """Return the variables of `measure_covariate_response`, which documents them and the arguments."""
    windows, reads_covariates = design.draw_windows(window_count), model.capabilities.known_covariates
    effects = np.r_[0, np.outer(design.strengths, SIGNS).ravel()]
    weights = draw_bootstrap_weights(windows.blocks.labels, draws=draws, seed=design.seed)
    model_changes, fitted_changes = np.zeros(
        (2, len(effects), *windows.past_events.shape[:2], design.horizon)
    )
    for index, effect in enumerate(track_progress(effects.tolist(), "covariate response")):
        targets = windows.history + effect * windows.deviation * windows.past_events
        coefficients = fit_event_effects(targets, windows.past_events, design.season)
        fitted_changes[index] = coefficients[..., None] * windows.future_event
        # A model that cannot read the covariate gets identical inputs for A and B, so its change is 0.
        if reads_covariates:
            model_changes[index] = _forecast_changes(
                model, targets, windows, design.series.attrs["frequency"]
            )
    coordinates = {
        "strength": (
            "strength",
            list(design.strengths),
            "effect size, in standard deviations of the context",
        ),
        "event_count": ("event_count", list(design.event_counts), "number of events in the context"),
    }
    variables = {
        "reads_covariates": ((), reads_covariates, "whether the model reads known covariates"),
        "context": ((), design.context, "steps of context"),
        "horizon": ((), design.horizon, "steps that are forecast"),
        "event_length": ((), design.event_length, "steps per event"),
        "window_count": ((), len(windows), "number of windows of the gain"),
    }
    result = merge_variables(
        build_dataset(variables, coordinates),
        _score_changes("", model_changes, design, windows, weights),
        _score_changes("least_squares_", fitted_changes, design, windows, weights),
        probe_effect_size(model, design, probe_window_count, draws),
    )
    return result.assign_attrs(kind=KIND, forecast_method="predict_quantiles")


def _forecast_changes(model: Forecaster, targets: Array, windows: EventWindows, frequency: str) -> Array:
    """Return the median of B minus that of A, (event_count, window, horizon), for `targets` like `past_events`."""
    horizon = windows.future_event.shape[1]
    future_event = np.broadcast_to(windows.future_event, (*targets.shape[:2], horizon))
    forecast_a, forecast_b = (
        model.predict_quantiles(
            np.concatenate(targets),
            horizon,
            MEDIAN_ONLY,
            known_covariates=np.concatenate(np.concatenate([windows.past_events, future], -1))[:, None],
            frequency=model.frequency or frequency or None,
        )
        for future in (np.zeros(future_event.shape), future_event)
    )
    return (forecast_b - forecast_a).reshape(future_event.shape)


def _score_changes(
    prefix: str, changes: Array, design: EventDesign, windows: EventWindows, weights: Array
) -> xr.Dataset:
    """Score `changes`, (effect, event_count, window, horizon), whose effects are 0 and then each signed strength."""
    changes, blocks = changes / windows.deviation, windows.blocks
    # Both signs of a window form one row, of 2 · horizon steps.
    signed_changes = np.concatenate([changes[1::2], changes[2::2]], -1)
    signed_event = np.concatenate(SIGNS[:, None, None] * windows.future_event, -1)
    reference = np.broadcast_to(
        np.multiply.outer(design.strengths, signed_event)[:, None], signed_changes.shape
    )
    gain = xr.DataArray(compute_pooled_gain(signed_changes, reference, weights), dims=GRID_DIMS)
    error = xr.DataArray(compute_relative_error(signed_changes, reference, weights), dims=GRID_DIMS)
    mean_square = compute_weighted_mean(np.square(changes[0]).sum(-1) / design.event_length, weights)
    return merge_variables(
        blocks.summarize_draws(
            f"{prefix}gain", gain, "uncentered gain: the fraction of the effect that is forecast"
        ),
        blocks.build_reason_variable(f"{prefix}gain", gain.isel(draw=0), ""),
        blocks.summarize_draws(f"{prefix}error", error, "relative error of the change", limits=(0, np.inf)),
        blocks.summarize_draws(
            f"{prefix}irrelevant_change",
            xr.DataArray(np.sqrt(mean_square), dims=GRID_DIMS[1:]),
            "RMS change per step of an event without effect, in standard deviations of the context",
            limits=(0, np.inf),
        ),
    )
