from functools import cache

import numpy as np
import pytest
import xarray as xr

from dynaprobe.analysis.response.forecast_error import compute_scaled_errors
from dynaprobe.analysis.response.normalized import score_reference, score_response
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.laws.banks import pair_bank
from dynaprobe.laws.catalogue import find_law
from dynaprobe.laws.reference import oracle_forecast, pair_reference


@cache
def make_pairs(code):
    law = find_law(code)
    dataset = pair_bank(law, "pairs", {"test": 24}, seed=0, context=512, horizon=64, futures=8)
    return dataset, pair_reference(law, dataset, split="test", noise_factors=(1.0, 0.5, 2.0))


def score_change(dataset, reference, change, forecast=None):
    forecast = xr.zeros_like(dataset.future) if forecast is None else forecast
    forecasts = xr.Dataset({"forecast": forecast, "forecast_b": change + forecast})
    return score_response(forecasts, dataset, reference, draws=50, seed=0)


@pytest.mark.parametrize("code", ["SN", "AR", "RW"])
def test_the_conditional_reference_scores_one(code, round_trip):
    dataset, reference = make_pairs(code)

    def forecast_with_oracle(contexts):
        return oracle_forecast(find_law(code), dataset, code, contexts, horizon=64)

    forecast = dataset.future.copy(data=forecast_with_oracle(dataset.context.values))
    forecast_b = dataset.reference.copy(
        data=[[forecast_with_oracle(contexts) for contexts in dataset.context_b.values[0]]]
    )
    result = round_trip(score_change(dataset, reference, forecast_b - forecast, forecast))
    for name in ("response", "response_low", "response_high", "response_by_step", "response_pooled"):
        np.testing.assert_allclose(result[name], 1, rtol=1e-3)
    np.testing.assert_allclose(result.response_by_noise.sel(noise_factor=1), result.response)
    assert result.response_reason == ""


@pytest.mark.parametrize("code", ["SN", "AR"])
def test_a_constant_forecaster_scores_zero(code):
    dataset, reference = make_pairs(code)
    result = score_change(dataset, reference, 0 * dataset.reference)
    assert result.response == result.response_high == 0
    assert (result.error == 1).all()
    np.testing.assert_allclose(result.response_above_state_only, -result.state_only)


def test_the_state_only_forecaster_is_never_above_itself():
    dataset, reference = make_pairs("AR")
    result = score_change(dataset, reference, reference.state_only_change)
    assert result.state_only_high > result.state_only_low
    assert [result.response_above_state_only_low, result.response_above_state_only_high] == pytest.approx(
        [0, 0]
    )
    reference_scores = score_reference(dataset, reference, draws=5, seed=0)
    xr.testing.assert_allclose(reference_scores[["u_star", "state_only"]], result[["u_star", "state_only"]])


def test_the_response_is_a_ratio_of_sums_over_steps_at_each_noise_level():
    dataset, reference = make_pairs("SN")
    oracle = dataset.reference * xr.DataArray([0.2, 0.4, 0.9], dims="step") / reference.noise_factor
    change = dataset.reference * xr.DataArray([0.2, 0.1, 0.3], dims="step")
    result = score_change(dataset, reference.assign(oracle_change=oracle), change).squeeze()
    assert result.response == pytest.approx(0.6 / 1.5)
    assert result.response_by_step.values == pytest.approx([1, 1 / 4, 1 / 3])
    assert result.response_by_noise.values == pytest.approx([0.4, 0.2, 0.8])


def test_redrawn_futures_replace_the_single_future_in_the_pair_gain():
    dataset, reference = make_pairs("AR")
    result = score_change(dataset, reference, dataset.reference, dataset.future)
    expected = (dataset.reference * dataset.gain_weights).sum("horizon").mean("series")
    np.testing.assert_allclose(result.pair_gain, expected)
    assert (result.pair_gain < 0.9).all()
    np.testing.assert_allclose(result.gain, 1)
    assert result.mase == 0


@pytest.mark.parametrize("code", ["LS", "RX"])
def test_a_response_that_is_all_level_has_only_raw_and_level_gains(code, round_trip):
    dataset, reference = (labeled.assign_coords(parameter=["renamed"]) for labeled in make_pairs(code))
    result = round_trip(score_change(dataset, reference, 0.5 * dataset.reference))
    defined = {name for name, values in result.items() if values.dtype.kind == "f" and values.notnull().any()}
    assert defined == {
        name + end for name in ("raw_gain", "level_gain", "mase") for end in ("", "_low", "_high")
    }
    np.testing.assert_allclose([result.raw_gain, result.level_gain], 0.5)
    assert "under 1%" in result.response_reason.item()


def test_missing_controls_give_reasons():
    dataset, reference = make_pairs("SN")
    result = score_change(
        dataset, reference.assign(state_only_change=np.nan * dataset.reference), dataset.reference
    )
    assert result.response.notnull() & result.state_only.isnull()
    assert "state-only" in result.state_only_reason.item()
    result = score_change(
        dataset, reference.assign(oracle_change=np.nan * reference.oracle_change), dataset.reference
    )
    assert result.response.isnull()
    assert "no conditional reference" in result.response_reason.item()


def test_forecasts_that_do_not_fit_are_rejected():
    dataset, reference = make_pairs("SN")
    with pytest.raises(DynaprobeError, match="NaN"):
        score_change(dataset, reference, np.nan * dataset.reference)
    with pytest.raises(DynaprobeError, match=r"shape \(1, 2, 24, 64\)"):
        score_change(dataset, reference, dataset.reference.isel(step=[0, 1]))
    with pytest.raises(DynaprobeError, match=r"Add 1\.0"):
        score_change(dataset, reference.sel(noise_factor=[0.5]), dataset.reference)
    with pytest.raises(DynaprobeError, match="Compute it from this dataset"):
        score_change(dataset, reference.isel(series=slice(5)), dataset.reference)


def test_mase_is_scaled_by_the_season_of_each_series():
    ramps = np.tile(np.arange(10.0), (4, 1))
    errors = compute_scaled_errors(
        np.full((4, 2), 6.0), np.zeros((4, 2)), ramps, np.array([1, 3, np.nan, 10])
    )
    assert errors.tolist() == [6, 2, 6, 6]
