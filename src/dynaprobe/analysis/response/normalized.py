"""The normalized response: a forecast's change over matched pairs, relative to the conditional reference's."""

import xarray as xr

from dynaprobe.analysis.response import gains
from dynaprobe.analysis.response.forecast_error import compute_scaled_errors, validate_forecast
from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.stats.intervals import (
    build_reason_variable,
    draw_bootstrap_weights,
    mask_nonpositive,
    merge_variables,
    summarize_draws,
)
from dynaprobe.stats.weighted import compute_weighted_mean

PAIR_DIMS = ("parameter", "step", "series", "horizon")
STEP_DRAWS = ("parameter", "step", "draw")
NO_REFERENCE_REASON = (
    "there is no conditional reference that responds to the parameter; see the gains by step"
)
NO_STATE_REASON = "the law does not define a state-only forecast"


def score_response(
    forecasts: xr.Dataset, dataset: xr.Dataset, reference: xr.Dataset, *, draws: int, seed: int
) -> xr.Dataset:
    """Return each parameter's normalized response Ū, its controls, and every response measure by step size.

    Args:
        forecasts: Holds `forecast` (series, horizon) and `forecast_b` (parameter, step, series, horizon).
        dataset: The result of `pair_bank`.
        reference: The result of `pair_reference` for `dataset`.
        draws: The number of bootstrap samples.
        seed: The seed of the bootstrap.
    """
    weights = draw_bootstrap_weights(dataset.sizes["series"], draws=draws, seed=seed)
    scorer = _ResponseScorer(dataset, reference, weights)
    forecast = validate_forecast(forecasts["forecast"].values, dataset["future"].shape)
    change = validate_forecast(_transpose_by_pair(forecasts["forecast_b"]), scorer.reference.shape) - forecast

    measures = scorer.compute_measures(change)
    u = measures["pair_gain"]
    response = _normalize_gain(u, scorer.u_star)
    by_noise = [
        _normalize_gain(u, scorer.compute_mean_gain(scorer.get_oracle_change(factor)))
        for factor in scorer.noise_factors
    ]
    pooled = _normalize_gain(measures["gain"], scorer.compute_measures(scorer.get_oracle_change())["gain"])
    errors = compute_scaled_errors(
        forecast, dataset["future"].values, dataset["context"].values, dataset["season"].values
    )
    mase = xr.DataArray(compute_weighted_mean(errors, weights), dims="draw").expand_dims(parameter=len(u))
    return merge_variables(
        scorer.summarize_reference(),
        reference["noise_factor"].coords,
        summarize_draws("response", response, "normalised response", keep_draws=True),
        build_reason_variable("response", scorer.get_reasons()),
        summarize_draws(
            "response_above_state_only",
            response - scorer.state_only,
            "normalised response minus that of the state-only forecaster",
        ),
        summarize_draws("mase", mase, "mean absolute scaled error of the forecast"),
        *(summarize_draws(name, values, gains.MEASURE_NAMES[name]) for name, values in measures.items()),
        summarize_draws(
            "response_by_step", u / mask_nonpositive(scorer.u_star), "normalised response at each step"
        ),
        summarize_draws(
            "response_by_noise",
            xr.concat(by_noise, "noise_factor").transpose("parameter", ...),
            "normalised response with the observer's noise level scaled",
        ),
        summarize_draws("response_pooled", pooled, "normalised response from pooled gains"),
    )


def score_reference(dataset: xr.Dataset, reference: xr.Dataset, *, draws: int, seed: int) -> xr.Dataset:
    """Return the scores that need no model, `u_star` and `state_only`. The arguments are those of `score_response`."""
    return _ResponseScorer(
        dataset, reference, draw_bootstrap_weights(dataset.sizes["series"], draws=draws, seed=seed)
    ).summarize_reference()


class _ResponseScorer:
    """Scores forecast changes on one dataset under one set of bootstrap weights, so that all scores are paired."""

    def __init__(self, dataset: xr.Dataset, conditional: xr.Dataset, weights: Array) -> None:
        self._dataset, self._conditional, self._weights = dataset, conditional, weights
        self.reference = _transpose_by_pair(dataset["reference"])
        self.noise_factors = conditional["noise_factor"].values
        if 1.0 not in self.noise_factors:
            raise DynaprobeError(
                f"The conditional reference has the noise factors {self.noise_factors.tolist()}, "
                "and none is the true noise. Add 1.0."
            )
        if (shape := self.get_oracle_change().shape) != self.reference.shape:
            raise DynaprobeError(
                f"The conditional reference has shape {shape}; the dataset needs {self.reference.shape}. "
                "Compute it from this dataset."
            )
        self._gain_weights = (
            _transpose_by_pair(dataset["gain_weights"]) if "gain_weights" in dataset else None
        )
        is_defined = gains.has_centered_response(self.reference[:, 0], dataset["context"].values)
        self._is_defined = xr.DataArray(is_defined, dims="parameter")
        self.u_star = self.compute_mean_gain(self.get_oracle_change())
        self.state_only = _normalize_gain(
            self.compute_mean_gain(_transpose_by_pair(conditional["state_only_change"])), self.u_star
        )

    def get_oracle_change(self, noise_factor: float = 1.0) -> Array:
        return _transpose_by_pair(self._conditional["oracle_change"].sel(noise_factor=noise_factor))

    def compute_mean_gain(self, change: Array) -> xr.DataArray:
        """Return the mean pair gain U, averaged over the redrawn futures if the dataset has them."""
        if self._gain_weights is None:
            u = gains.compute_pair_gains(change, self.reference)
        else:
            u = gains.compute_inner_product(gains.center_over_horizon(change), self._gain_weights)
        return xr.DataArray(compute_weighted_mean(u, self._weights), dims=STEP_DRAWS).where(self._is_defined)

    def compute_measures(self, change: Array) -> dict[str, xr.DataArray]:
        measures = {
            name: xr.DataArray(values, dims=STEP_DRAWS).where(
                self._is_defined | (name in gains.UNCENTERED_MEASURES)
            )
            for name, values in gains.compute_response_measures(change, self.reference, self._weights).items()
        }
        return measures | {"pair_gain": self.compute_mean_gain(change)}

    def get_reasons(self) -> xr.DataArray:
        """Return, by parameter, why the normalized response is undefined for every forecaster, or ""."""
        responds = self.u_star.isel(draw=0).sum("step", skipna=False) > 0
        return xr.where(
            self._is_defined, xr.where(responds, "", NO_REFERENCE_REASON), gains.SMALL_RESPONSE_REASON
        )

    def summarize_reference(self) -> xr.Dataset:
        reasons = self.get_reasons()
        no_state = (reasons == "") & self.state_only.isel(draw=0).isnull()
        return merge_variables(
            self._dataset["parameter"].coords,
            self._dataset["step"].coords,
            summarize_draws("u_star", self.u_star, "mean pair gain of the conditional reference, U*"),
            build_reason_variable("u_star", reasons.where(self.u_star.isel(draw=0).isnull().any("step"), "")),
            summarize_draws(
                "state_only", self.state_only, "normalised response of the state-only forecaster"
            ),
            build_reason_variable("state_only", xr.where(no_state, NO_STATE_REASON, reasons)),
        )


def _transpose_by_pair(values: xr.DataArray) -> Array:
    return values.transpose(*PAIR_DIMS).values


def _normalize_gain(gain: xr.DataArray, reference_gain: xr.DataArray) -> xr.DataArray:
    """Return the ratio of the sums over step sizes, which has a lower variance than the mean of the ratios."""
    return gain.sum("step", skipna=False) / mask_nonpositive(reference_gain.sum("step", skipna=False))
