"""Computes the explanation of one forecast, and assembles it as a dataset."""

from collections.abc import Collection
from itertools import pairwise

import numpy as np
import xarray as xr

from dynaprobe.analysis.attribution.coalitions import CoalitionGame, split_segments
from dynaprobe.analysis.attribution.inputs import ForecastInputs
from dynaprobe.analysis.attribution.shapley import compute_shapley_values
from dynaprobe.analysis.attribution.what_if import exceeds_context_values
from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError, NotApplicable
from dynaprobe.core.store import build_dataset
from dynaprobe.models.forecaster import MEDIAN_ONLY, Forecaster
from dynaprobe.studies.common.formatting import join_words
lazy from dynaprobe.analysis.attribution.gradients import compute_integrated_gradients

KIND = "forecast_explanation"
BAND_LEVELS = (0.1, 0.5, 0.9)
QUANTILE_DIMS = ("horizon", "quantile_level")


def build_forecast_dataset(model: Forecaster, inputs: ForecastInputs) -> xr.Dataset:
    """Return the history, the actual values and the forecast's quantiles, with their times and the settings."""
    context, horizon, levels = inputs.context, inputs.horizon, _get_quantile_levels(model)
    quantiles = inputs.select_readable_covariates(model).predict_quantiles(model, levels)
    variables = {
        "history": ("context_step", inputs.history, "target before the cutoff"),
        "actual": ("horizon", inputs.actual, "actual target, or NaN where the data have none"),
        "forecast_quantiles": (QUANTILE_DIMS, quantiles, "forecast quantile"),
    }
    coordinates = {
        "context_step": ("context_step", np.arange(context), "index into the context"),
        "context_time": ("context_step", inputs.times[:context], "time"),
        "horizon": ("horizon", np.arange(1, horizon + 1), "steps ahead"),
        "time": ("horizon", inputs.times[context:], "time"),
        "quantile_level": ("quantile_level", list(levels), "quantile level"),
    }
    attributes = {
        "kind": KIND,
        "model": model.name,
        "revision": model.revision,
        "series": inputs.series_name,
        "target": inputs.target_name,
        "cutoff": inputs.cutoff,
        "context": context,
        "horizon": horizon,
        "season": inputs.season,
        "forecast_method": "predict_quantiles",
    }
    return build_dataset(variables, coordinates, attributes)


def build_shapley_dataset(
    model: Forecaster, inputs: ForecastInputs, *, segment_count: int, permutation_count: int, seed: int
) -> xr.Dataset:
    """Return the Shapley values of the history's segments and the covariates. One that is not read gets 0."""
    boundaries = split_segments(inputs.context, segment_count)
    game = CoalitionGame(model, inputs.select_readable_covariates(model), boundaries)
    shapley = compute_shapley_values(game.forecast_coalitions, game.player_count, permutation_count, seed)
    is_read = np.array([True] * segment_count + [item.is_read_by(model) for item in inputs.covariates])
    values, standard_errors = np.zeros((2, len(is_read), inputs.horizon))
    values[is_read], standard_errors[is_read] = shapley.values, shapley.standard_errors
    labels = [f"lags {stop + 1}-{start}" for start, stop in pairwise(inputs.context - boundaries)]
    labels += [item.name for item in inputs.covariates]
    roles = ["history"] * segment_count + [item.role for item in inputs.covariates]
    padding = np.full(len(inputs.covariates), np.nan)
    variables = {
        "forecast": ("horizon", shapley.full_value, "median forecast"),
        "base_forecast": ("horizon", shapley.empty_value, "forecast of the empty coalition"),
        "shapley": (("feature", "horizon"), values, "Shapley value, in the target's units"),
        "shapley_standard_error": (("feature", "horizon"), standard_errors, "sampling error; 0 if exact"),
        "segment_start": ("feature", np.r_[boundaries[:-1], padding], "first index into the context"),
        "segment_stop": ("feature", np.r_[boundaries[1:], padding], "index after the segment's last"),
        "is_read": ("feature", is_read, "whether the model can read the feature"),
    }
    coordinates = {
        "feature": ("feature", np.array(labels, object), "history segment or covariate"),
        "feature_role": ("feature", np.array(roles, object), "history, known or past"),
    }
    attributes = {
        "absent_inputs": "masked" if game.is_masking else "mean",
        "permutation_count": shapley.permutation_count,
        "seed": seed,
    }
    return build_dataset(variables, coordinates, attributes)


def build_gradient_dataset(model: Forecaster, inputs: ForecastInputs) -> xr.Dataset:
    """Return the integrated gradients, or NaN with the reason why the model has none for these inputs."""
    values: Array = np.full(inputs.context, np.nan)
    forecast = baseline_forecast = error = np.nan
    try:
        layered_model = model.require_layers()
        result = compute_integrated_gradients(layered_model, inputs.select_readable_covariates(model))
    except NotApplicable as exception:
        reason = str(exception) if model.layers else f"{model.name} is not a torch model"
    else:
        values, error, reason = result.values, result.completeness_error, ""
        forecast, baseline_forecast = result.forecast, result.baseline_forecast
    variables = {
        "integrated_gradients": ("context_step", values, "contribution to gradient_forecast"),
        "gradient_forecast": ((), forecast, "mean over the horizon of one forward pass's median"),
        "gradient_base_forecast": ((), baseline_forecast, "the same for a constant history at the mean"),
        "completeness_error": ((), error, "sum of the integrated gradients minus the change of the forecast"),
        "integrated_gradients_reason": ((), reason, "why integrated_gradients is undefined, if it is"),
    }
    return build_dataset(variables)


def build_what_if_dataset(
    model: Forecaster, changed_inputs: ForecastInputs, names: Collection[str], original: xr.Dataset
) -> xr.Dataset:
    """Return the forecast of `changed_inputs`, in which the known covariates `names` have another future.

    `original` is the result of `build_forecast_dataset` for the unchanged inputs.
    """
    levels, context = _get_quantile_levels(model), changed_inputs.context
    quantiles = changed_inputs.select_readable_covariates(model).predict_quantiles(model, levels)
    forecast = quantiles[:, levels.index(0.5)]
    change = forecast - original["forecast_quantiles"].sel(quantile_level=0.5).values
    changed = [item for item in changed_inputs.covariates if item.name in names]
    variables = {
        "what_if_forecast": ("horizon", forecast, "median forecast of the what-if"),
        "what_if_quantiles": (QUANTILE_DIMS, quantiles, "forecast quantile of the what-if"),
        "what_if_change": ("horizon", change, "what-if forecast minus the original"),
    }
    attributes = {
        "what_if": join_words(f"{item.name} = {_format_future(item.values[context:])}" for item in changed),
        "what_if_extrapolated": join_words(
            item.name for item in changed if exceeds_context_values(item, context)
        ),
    }
    return build_dataset(variables, attrs=attributes)


def validate_what_if_support(model: Forecaster) -> None:
    """Raise an error unless `model` reads known covariates."""
    if not model.capabilities.known_covariates:
        raise DynaprobeError(
            f"{model.name} cannot read known covariates, so a what-if cannot change its forecast. Use a model that "
            "reads them, such as chronos-2. `dynaprobe models` lists what each model supports."
        )


def _get_quantile_levels(model: Forecaster) -> tuple[float, ...]:
    return BAND_LEVELS if model.capabilities.quantiles else MEDIAN_ONLY


def _format_future(values: Array) -> str:
    if (values != values[0]).any():
        return "the given values"
    return values[0] if isinstance(values[0], str) else f"{values[0]:g}"
