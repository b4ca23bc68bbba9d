"""The statistical baselines, against closed forms and on series whose continuation is known."""

import numpy as np
import pytest

import dynaprobe
from dynaprobe.models.catalogue import BASELINES

Z_90 = 1.2815515655446004


def test_naive_quantiles_are_those_of_a_random_walk():
    result = dynaprobe.load_model("naive").predict_quantiles([[0, 2, 0, 2, 4]], 4, [0.1, 0.5, 0.9])[0]
    np.testing.assert_allclose(result, 4 + np.outer(2 * np.sqrt([1, 2, 3, 4]), [-Z_90, 0, Z_90]))


def test_seasonal_naive_uses_the_given_season():
    x = [[0, 10, 20, 3, 13, 23]]
    result = dynaprobe.load_model("seasonal-naive").predict_quantiles(x, 4, [0.5, 0.9], season=3)[0]
    np.testing.assert_allclose(result[:, 0], [3, 13, 23, 3])
    np.testing.assert_allclose(result[:, 1] - result[:, 0], 3 * Z_90 * np.sqrt([1, 1, 1, 2]))
    assert dynaprobe.load_model("seasonal-naive", season=2).forecast(x, 3).tolist() == [[13, 23, 13]]


def test_seasonal_naive_detects_a_season_and_otherwise_repeats_the_last_value():
    model, seasonal = (
        dynaprobe.load_model("seasonal-naive"),
        np.tile(np.random.default_rng(0).normal(size=24), 24),
    )
    np.testing.assert_array_equal(
        model.forecast([seasonal[:512], np.arange(512)]), [seasonal[512:], [511] * 64]
    )


def test_autoregression_continues_a_sinusoid_and_is_stable_on_exact_series():
    model, stream = dynaprobe.load_model("autoregression"), np.random.default_rng(0)
    sinusoid = 3 + np.sin(0.3 * np.arange(576))
    forecast = model.forecast([sinusoid[:512] + stream.normal(0, 0.01, 512)])[0]
    np.testing.assert_allclose(forecast, sinusoid[512:], atol=0.05)
    exact = np.array([sinusoid[:512], np.arange(512), np.resize(stream.normal(size=24), 512)])
    assert (np.abs(model.forecast(exact)) < 2 * np.abs(exact).max(1)[:, None]).all()


@pytest.mark.parametrize("name", ["ets", "theta"])
def test_smoothing_continues_a_seasonal_pattern_in_any_unit(name):
    model, pattern = dynaprobe.load_model(name), np.tile([50.0, 60, 40, 55], 42)
    x = pattern[:160] + np.random.default_rng(0).normal(size=160)
    result = model.predict_quantiles([x, 1e-6 * x], 8, [0.1, 0.5, 0.9], season=4)
    np.testing.assert_allclose(result[0, :, 1], pattern[160:], atol=1)
    np.testing.assert_allclose(1e6 * result[1], result[0], rtol=1e-3)
    assert (np.diff(result) > 0).all()
    if name == "ets":
        np.testing.assert_allclose(result[0, :, 2] - result[0, :, 1], Z_90, rtol=0.2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", BASELINES)
def test_baselines_accept_short_constant_linear_and_intermittent_series(name):
    intermittent = np.where(np.arange(40) == 17, 3, 0)
    x = [
        [5],
        [5] * 30,
        [1, 2],
        [1, np.nan, 4],
        np.arange(10),
        np.arange(30),
        np.tile([1, 2], 20),
        intermittent,
    ]
    for season in None, 7:
        result = dynaprobe.load_model(name).predict_quantiles(x, 3, season=season)
        assert (result[:2] == 5).all() and (np.abs(result) < 60).all()
