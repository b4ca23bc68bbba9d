"""How a model's backtest error depends on its covariates and on its context length, on a sample of windows."""

from dataclasses import replace

import numpy as np
import xarray as xr

from dynaprobe.analysis.backtest.forecasting import CannotForecastError, WindowForecaster
from dynaprobe.analysis.backtest.metrics import build_mase_terms, sum_over_horizon
from dynaprobe.analysis.backtest.resampling import DEFAULT_DRAWS, Resampler, clip_bounds
from dynaprobe.analysis.backtest.windows import Windows
from dynaprobe.core.arrays import Array
from dynaprobe.core.store import build_dataset
from dynaprobe.models.forecaster import Forecaster
from dynaprobe.series.panel import Panel
from dynaprobe.stats.intervals import merge_variables, summarize_draws

CONTEXT_FACTORS = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4)
MIN_SWEPT_CONTEXT = 8


class _SampleScorer:
    """Draws the MASE of a forecaster on a fixed, non-empty set of windows."""

    def __init__(self, panel: Panel, plan: xr.Dataset, windows: Windows, draws: int, seed: int) -> None:
        self.windows, self.actual = windows, windows.gather_targets(panel, np.arange(plan.attrs["horizon"]))
        self.resampler = Resampler(windows, plan, draws=draws, seed=seed)

    def score(self, forecaster: WindowForecaster) -> tuple[Array, float, str]:
        """Return the draws of MASE, the forecast time, and why either the draws or their interval is NaN."""
        try:
            forecasts = forecaster.predict(self.windows)
        except CannotForecastError as error:
            return self.skip(str(error))
        terms = build_mase_terms(forecasts.quantiles[..., 0], self.actual, self.windows.scale)
        draws = self.resampler.draw(sum_over_horizon(terms))[0]
        return draws, forecasts.seconds, self.resampler.describe_missing_interval()

    def skip(self, reason: str) -> tuple[Array, float, str]:
        """Return the result of `score` for a variant that is not run."""
        return np.full(self.resampler.draw_count, np.nan), np.nan, reason


def measure_covariate_importance(
    model: Forecaster, panel: Panel, plan: xr.Dataset, *, draws: int = DEFAULT_DRAWS, seed: int = 0
) -> xr.Dataset:
    """Return the change in MASE on the plan's sampled windows when each covariate is withheld.

    A checkpoint runs without the covariate. A model that expects fixed inputs gets its mean over the context instead.

    Returns:
        `covariate_importance` with its interval, and `covariate_effect`, over "covariate". The dataset is empty if
        the panel has no covariate, or if no window has a scale.
    """
    roles = dict.fromkeys(panel.known_covariate_names, "known") | dict.fromkeys(
        panel.past_covariate_names, "past"
    )
    windows = Windows.from_plan(panel, plan)[plan["is_sampled"].values]
    if not roles or not len(windows):
        return xr.Dataset()
    scorer = _SampleScorer(panel, plan, windows, draws, seed)
    forecaster = WindowForecaster(model, panel, plan, plan.attrs["context"])
    is_read = np.array([getattr(model.capabilities, f"{role}_covariates") for role in roles.values()])
    reference = (scorer.score(forecaster) if is_read.any() else scorer.skip(""))[0]
    results = [
        scorer.score(replace(forecaster, absent_covariate=name))
        if is_read[index]
        else scorer.skip(f"this model cannot read {role} covariates")
        for index, (name, role) in enumerate(roles.items())
    ]
    changes = xr.DataArray([result[0] - reference for result in results], dims=("covariate", "draw"))
    summary = summarize_draws(
        "covariate_importance", changes, "MASE without the covariate minus MASE with it"
    )
    estimate, low, high = (variable.values for variable in summary.values())
    effects = np.select(
        [~is_read, np.isnan(estimate), low > 0, high < 0],
        ["not read", "not measured", "helps", "hurts"],
        "unclear",
    )
    variables = {
        "covariate_effect": ("covariate", effects, "effect of the covariate on the forecast error"),
        "covariate_importance_reason": (
            "covariate",
            [result[2] for result in results],
            "why covariate_importance is undefined, if it is",
        ),
        "covariate_reference_mase": ((), reference[0], "MASE on the sampled windows with all covariates"),
    }
    coordinates = {
        "covariate": ("covariate", list(roles), "covariate"),
        "covariate_role": ("covariate", list(roles.values()), "whether the covariate is known or past"),
    }
    return merge_variables(summary, build_dataset(variables, coordinates))


def list_context_lengths(context: int, max_history: int) -> list[int]:
    """Return the lengths of a sweep around `context`, of which none exceeds `max_history`."""
    lengths = (int(context * factor) for factor in CONTEXT_FACTORS)
    return sorted(
        {min(length, max_history) for length in lengths if length >= min(MIN_SWEPT_CONTEXT, context)}
    )


def sweep_context(
    model: Forecaster, panel: Panel, plan: xr.Dataset, *, draws: int = DEFAULT_DRAWS, seed: int = 0
) -> xr.Dataset:
    """Return MASE and forecast time on the plan's sampled windows, from 1/8 to 4 times the plan's context.

    Returns:
        `context_mase`, its paired difference from the best length, and `context_seconds`, over "context_length".
        `sufficient_context` is the shortest length that is not clearly worse than `best_context`. The dataset is
        empty if no window has a scale.
    """
    windows = Windows.from_plan(panel, plan)[plan["is_sampled"].values]
    lengths = list_context_lengths(
        plan.attrs["context"], int((windows.cutoff_row - windows.first_row).max(initial=1))
    )
    windows = windows[~np.isnan(windows.gather_targets(panel, np.arange(-lengths[0], 0))).all(1)]
    if not len(windows):
        return xr.Dataset()
    scorer, max_context = _SampleScorer(panel, plan, windows, draws, seed), model.limits.max_context
    results = [
        scorer.score(WindowForecaster(model, panel, plan, length))
        if shorter_length < max_context
        else scorer.skip(f"this model reads at most {max_context:,} steps")
        for shorter_length, length in zip([0, *lengths], lengths, strict=False)
    ]
    mase_draws, seconds, reasons = zip(*results, strict=True)
    mase = xr.DataArray(np.stack(mase_draws), dims=("context_length", "draw"))
    best_index = int(np.nan_to_num(mase.values[:, 0], nan=np.inf).argmin())
    differences = summarize_draws(
        "context_mase_difference", mase - mase[best_index], "MASE minus the lowest MASE"
    )
    sufficient_lengths = np.compress(differences["context_mase_difference_low"].values <= 0, lengths)
    variables = {
        "context_seconds": (
            "context_length",
            list(seconds),
            "forecast time for the sampled windows, in seconds",
        ),
        "context_mase_reason": ("context_length", list(reasons), "why context_mase is undefined, if it is"),
        "best_context": (
            (),
            np.nan if np.isnan(mase.values[best_index, 0]) else float(lengths[best_index]),
            "context length with the lowest MASE",
        ),
        "sufficient_context": (
            (),
            float(sufficient_lengths[0]) if len(sufficient_lengths) else np.nan,
            "shortest context length that is not clearly worse than the best",
        ),
    }
    return merge_variables(
        clip_bounds(summarize_draws("context_mase", mase, "MASE on the sampled windows"), 0),
        differences,
        build_dataset(variables, {"context_length": ("context_length", lengths, "context length in steps")}),
    )
