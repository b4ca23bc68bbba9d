from statistics import NormalDist

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import dynaprobe
from dynaprobe import BlackBox
from dynaprobe.analysis.backtest.calibration import fit_conformal_offsets, split_by_time
from dynaprobe.analysis.backtest.examples import select_examples
from dynaprobe.analysis.backtest.metrics import build_mean_terms
from dynaprobe.analysis.backtest.planning import plan_backtest
from dynaprobe.analysis.backtest.resampling import Resampler, assign_time_blocks
from dynaprobe.analysis.backtest.windows import Windows
from dynaprobe.models.forecaster import NO_QUANTILES
from dynaprobe.series.io.reading import read_panel

DECILES = np.arange(1, 10) / 10


def build_constant_model(quantiles, levels=None):
    shape = () if levels is None else (1,)
    return BlackBox(lambda x, horizon: np.tile(quantiles, (horizon, *shape)), quantile_levels=levels)


def build_resampler(shape, **settings):
    panel = read_panel(np.random.default_rng(0).normal(size=shape))
    plan = plan_backtest(panel, **settings)
    windows = Windows.from_plan(panel, plan)
    return windows, Resampler(windows, plan, draws=1000, seed=0)


def test_metrics_equal_hand_calculations():
    """Series a has the scale 2 and a missing target. Series b has the scale 0, so MASE and SQL leave it out."""
    table = pd.DataFrame({"a": [0, 2, 4, 6, np.nan, 1], "b": [5, 5, 5, 4, 4, 8]})
    models = {
        "band": build_constant_model([2.0, 4, 6], [0.25, 0.5, 0.75]),
        "point": build_constant_model(4.0),
    }
    result = dynaprobe.run_backtest(
        models, table, horizon=3, window_count=1, quantile_levels=[0.25, 0.5, 0.75]
    )
    band, point = (result.sel(model=name) for name in models)
    # Twice the pinball loss, summed over the levels, is 4 at y = 6, 7 at y = 1, 2 at y = 4, and 10 at y = 8.
    expected = {
        "mase": 5 / 4,
        "sql": 11 / 12,
        "wql": 25 / 3 / 23,
        "mae": 9 / 5,
        "mse": 29 / 5,
        "bias": -3 / 5,
    }
    assert {name: band[name].item() for name in expected} == pytest.approx(expected)
    np.testing.assert_allclose(band["horizon_mae"], [1, 0, 3.5])
    np.testing.assert_allclose(band["series_mase"], [5 / 4, np.nan])
    np.testing.assert_allclose(band["target_bias"], [1 / 2, -4 / 3])
    np.testing.assert_allclose(band["horizon_coverage"].sel(interval_level=0.5), [1, 1, 0])
    np.testing.assert_allclose(band["quantile_coverage"], [1 / 5, 3 / 5, 4 / 5])
    np.testing.assert_array_equal(band["example_actual"], [[0, 2, 4, 6, np.nan, 1]])
    np.testing.assert_array_equal(point["example_forecast"][0, 0], [np.nan, 4, np.nan])
    assert band["coverage"].item() == 3 / 5
    assert result.attrs["unscaled_window_count"] == 1
    assert point["mase"] == band["mase"] and np.isnan(point["sql"]) and point["sql_reason"] == NO_QUANTILES
    assert np.isnan(band["mase_low"]) and "an interval needs 5" in band["mase_reason"].item()
    assert np.isnan(band["conformal_coverage"]) and "too few windows" in result.attrs["conformal_reason"]


def test_constant_data_has_undefined_scaled_metrics_with_reasons():
    table = pd.DataFrame({"y": np.zeros(60)}, pd.date_range("2024-01-01", periods=60))
    result = dynaprobe.run_backtest([], table, target="y", quantile_levels=[0.9], context_sweep=True).squeeze(
        "model"
    )
    assert result["mae"] == 0 and np.isnan(result["mase"]) and np.isnan(result["wql"])
    assert "no scale" in result["mase_reason"].item() and "are 0" in result["wql_reason"].item()


def test_a_monthly_file_of_120_rows_gets_a_ranking_with_intervals():
    months = np.arange(120)
    values = 100 + 20 * np.sin(2 * np.pi * months / 12) + np.random.default_rng(0).normal(size=120)
    result = dynaprobe.run_backtest("naive", pd.Series(values, pd.date_range("2015", periods=120, freq="MS")))
    assert result["mase_difference_high"].sel(model="seasonal-naive", other_model="naive") < 0
    assert (result.attrs["period_start"], result.attrs["period_end"]) == ("2020-01-01", "2024-12-01")


def test_a_panel_with_unequal_lengths_zeros_and_gaps_gets_a_ranking_with_intervals(build_sales):
    table = build_sales(np.random.default_rng(0).integers(10, 300, 200)).sample(frac=0.95, random_state=0)
    table.loc[table["id"] == "S000", "units"] = 0
    result = dynaprobe.run_backtest("naive", table, target="units")
    assert result["mase_ratio_high"].sel(model="seasonal-naive", other_model="naive") < 1
    assert (result["mase_low"] < result["mase"]).all() and (result["mase"] < result["mase_high"]).all()
    assert result.attrs["skipped_series_count"] and result.attrs["unscaled_window_count"]
    assert result["interpolated_value_count"].all()
    example_mase = result["example_mase"].sel(model="seasonal-naive")
    assert example_mase[result["example_kind"] == "worst"].max() >= result["series_mase"][1].max()


def test_a_flag_has_its_own_scores_and_stays_out_of_the_pooled_ones(build_sales):
    table = build_sales([100] * 3)
    result, named = (dynaprobe.run_backtest([], table, target=target) for target in (None, "units"))
    assert result["mase"].item() == pytest.approx(named["mase"].item())
    assert result["target_mase"].sel(target="units").item() == pytest.approx(named["mase"].item())
    assert np.isfinite(result["target_mase"].sel(target="promo")).all()
    assert "all 2 numeric columns were taken as targets" in result.attrs["notes"]
    assert '"promo" (it has at most two distinct values)' in result.attrs["notes"]


def test_interval_of_independent_windows_matches_students_interval():
    windows, resampler = build_resampler(200, horizon=10, window_count=10)
    values = np.random.default_rng(1).normal(size=len(windows))
    bounds = np.quantile(resampler.draw(build_mean_terms(values))[0, 1:], [0.025, 0.975])
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert np.ptp(bounds) == pytest.approx(np.ptp(expected), rel=0.1)


@pytest.mark.parametrize(("time_effect", "series_effect"), [(1, 0), (0, 1), (1, 1)])
def test_intervals_cover_the_mean_when_periods_or_series_share_errors(time_effect, series_effect):
    windows, resampler = build_resampler((100, 30), horizon=5, window_count=8)
    rng, periods = np.random.default_rng(0), np.unique(windows.position, return_inverse=True)[1]
    values = (
        time_effect * rng.normal(size=(8, 400))[periods]
        + series_effect * rng.normal(size=(30, 400))[windows.series]
        + rng.normal(size=(len(windows), 400))
    )
    low, high = np.quantile(resampler.draw(build_mean_terms(values))[0, :, 1:], [0.025, 0.975], axis=1)
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.995


def test_time_blocks_merge_overlapping_windows_and_sparse_periods():
    assert assign_time_blocks(np.arange(15), 3).tolist() == np.repeat([4, 3, 2, 1, 0], 3).tolist()
    positions = np.append(np.arange(50), np.repeat(np.arange(100, 105), 1000))
    assert len(np.unique(assign_time_blocks(positions, 1))) == 5


def test_conformal_offsets_are_order_statistics_of_the_scaled_residuals():
    actual, levels = 2 * np.arange(1.0, 20)[:, None], np.array([0.01, 0.1, 0.5, 0.9])
    offsets = fit_conformal_offsets(np.zeros((19, 1, 4)), actual, np.full(19, 2.0), levels)
    np.testing.assert_array_equal(offsets, [[np.nan, 2, 10, 18]])


def test_conformal_windows_end_before_the_later_windows_start():
    is_earlier, is_later = split_by_time(np.arange(10), horizon=3)
    assert np.flatnonzero(is_earlier).tolist() == [0, 1, 2]
    assert np.flatnonzero(is_later).tolist() == [5, 6, 7, 8, 9]


@pytest.mark.parametrize("later_deviation", [1, 2])
def test_conformal_correction_is_scored_on_later_windows(later_deviation):
    """The noise is standard normal until the later windows, where a change must show as lost coverage."""
    normal, values = NormalDist(), np.random.default_rng(0).normal(size=(20_000, 4))
    values[-1000:] *= later_deviation
    narrow = build_constant_model([normal.inv_cdf(level) / 2 for level in DECILES], DECILES.tolist())
    models = {"narrow": narrow, "point": build_constant_model(0.0)}
    result = dynaprobe.run_backtest(models, values, horizon=10, window_count=200, context=8, draws=100)
    result, half_width = result.sel(interval_level=0.8), normal.inv_cdf(0.9) / later_deviation
    assert result["uncorrected_coverage"][0].item() == pytest.approx(
        2 * normal.cdf(half_width / 2) - 1, abs=0.03
    )
    np.testing.assert_allclose(result["conformal_coverage"][:2], 2 * normal.cdf(half_width) - 1, atol=0.03)
    assert result.attrs["conformal_start"] == "19000"


@pytest.mark.parametrize(
    ("errors", "series", "expected"),
    [
        ([1], [0], {0: "typical"}),
        ([5, 1, np.nan, 3, 2, 4], [0] * 6, {3: "typical", 0: "worst"}),
        (
            [9, 8, 7, 5, 4.5, 4, 2, 1],
            [0, 0, 1, 1, 1, 2, 2, 2],
            {3: "typical", 5: "typical", 0: "worst", 2: "worst"},
        ),
    ],
)
def test_worst_examples_have_larger_errors_than_typical_ones(errors, series, expected):
    assert select_examples(np.array(errors, float), np.array(series)) == expected
