"""The response spectrum: accessibility and response against the period of a sinusoid."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from dynaprobe.analysis.probing.accessibility import probe_parameters
from dynaprobe.analysis.response.normalized import score_response
from dynaprobe.analysis.response.state_matched import measure_state_matched_response
from dynaprobe.core.errors import NotApplicable
from dynaprobe.core.progress import track_progress
from dynaprobe.laws.bands import build_band_laws
from dynaprobe.laws.banks import pair_bank, probe_bank
from dynaprobe.laws.law import Law
from dynaprobe.laws.reference import pair_reference, probe_reference
from dynaprobe.laws.state_matching import generate_state_matched_pairs
from dynaprobe.models.extraction import extract_temporary_features, forecast_pairs
from dynaprobe.models.forecaster import Forecaster
from dynaprobe.stats.intervals import INTERVAL_SUFFIXES, build_reason_variable, summarize_draws

SPECTRUM_SCORES = ("accessibility", "response", "state_only", "state_matched_response", "state_matched_error")


def compute_spectrum(
    model: Forecaster,
    *,
    periods: Sequence[float] | None,
    count: int,
    train: int,
    validation: int,
    test: int,
    context: int,
    horizon: int,
    draws: int,
    seed: int,
) -> xr.Dataset:
    """Return each score in SPECTRUM_SCORES by period, with its interval and its reason.

    Args:
        model: The forecaster. Without hidden states, its accessibility is NaN.
        periods: See `build_band_laws`.
        count: The number of matched pairs per period, and of state-matched pairs.
        train: The number of series per period that the probe is fitted on.
        validation: The number of series that select the probe's layer and penalty.
        test: The number of series that the probe is scored on.
        context: The context length in steps.
        horizon: The horizon in steps.
        draws: The number of bootstrap samples.
        seed: The seed of all random streams.
    """
    model.limits.validate_lengths(model.name, context, horizon)
    laws, scoring = build_band_laws(periods, context), {"draws": draws, "seed": seed}
    names = [score + suffix for score in SPECTRUM_SCORES for suffix in (*INTERVAL_SUFFIXES, "_reason")]
    probe_sizes, bands = {"train": train, "validation": validation, "test": test}, []
    for law in track_progress(list(laws.values()), "periods"):
        pairs = pair_bank(
            law, "pairs", {"test": count}, seed=seed, context=context, horizon=horizon, steps=["large"]
        )
        reference = pair_reference(law, pairs, split="test")
        matched_pairs = generate_state_matched_pairs(
            law, seed=seed, context=context, horizon=horizon, count=count
        )
        results = (
            score_response(forecast_pairs(model, pairs), pairs, reference, **scoring),
            measure_state_matched_response(model, matched_pairs, **scoring),
            _probe_band(model, law, probe_sizes, context, horizon, **scoring),
        )
        variables = {name: result[name].variable for result in results for name in names if name in result}
        bands.append(xr.Dataset(variables).isel(parameter=0))
    period = xr.DataArray(list(laws), dims="period", name="period", attrs={"long_name": "period in steps"})
    return xr.concat(bands, period).assign_attrs(forecast_method="forecast")


def _probe_band(
    model: Forecaster,
    law: Law,
    sizes: Mapping[str, int],
    context: int,
    horizon: int,
    *,
    draws: int,
    seed: int,
) -> xr.Dataset:
    try:
        layered_model = model.require_layers()
    except NotApplicable as reason:
        missing = xr.DataArray([[np.nan]], dims=("parameter", "draw"))
        return summarize_draws("accessibility", missing, "accessibility, r / r*").assign(
            build_reason_variable("accessibility", xr.DataArray([str(reason)], dims="parameter"))
        )
    dataset = probe_bank(law, sizes, seed=seed, context=context, horizon=horizon)
    with extract_temporary_features(layered_model, dataset, horizon) as features:
        return probe_parameters(features, dataset, probe_reference(law, dataset), draws=draws, seed=seed)
