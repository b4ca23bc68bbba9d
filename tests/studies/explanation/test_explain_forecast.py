"""`explain_forecast` against closed forms and the upstream pipeline."""

import tracemalloc
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from dynaprobe import BlackBox, DynaprobeError, explain_forecast
from dynaprobe.analysis.attribution.coalitions import masks_missing_values
from dynaprobe.core.store import open_result, write_result
from dynaprobe.models.architectures import TIMESFM

ROLES = {"target": "units", "known_covariates": ["promo", "price"], "past_covariates": ["footfall"]}
WINDOW = {"series": "S1", "cutoff": "2026-06-30", "context": 40, "horizon": 7}
CUTOFF_ROW = 180
WEIGHTS = np.random.default_rng(1).normal(0, 0.1, (7, 40))


def forecast_linearly(x, horizon, known_covariates, past_covariates):
    """Ignores the second known covariate."""
    return WEIGHTS @ x + 6 * known_covariates[0, -horizon:] + 0.5 * past_covariates[0, -1]


LINEAR = BlackBox(forecast_linearly, name="linear", known_covariates=True, past_covariates=True)


def test_linear_values_are_its_terms(sales, tmp_path):
    result = explain_forecast(LINEAR, sales, **ROLES, **WINDOW)
    past, future = sales[CUTOFF_ROW - 40 : CUTOFF_ROW], sales[CUTOFF_ROW : CUTOFF_ROW + 7]
    terms = WEIGHTS * (past.units - past.units.mean()).to_numpy()
    np.testing.assert_allclose(result.shapley[:4], terms.reshape(7, 4, 10).sum(2).T)
    np.testing.assert_allclose(result.shapley.loc["promo"], 6 * (future.promo - past.promo.mean()))
    np.testing.assert_allclose(
        result.shapley.loc["footfall"], (past.footfall.iloc[-1] - past.footfall.mean()) / 2
    )
    assert (result.shapley.loc["price"] == 0).all() and "price is exactly 0" in result.summary
    np.testing.assert_allclose(result.shapley.sum("feature"), result.forecast - result.base_forecast)
    np.testing.assert_array_equal(result.segment_start, [0, 10, 20, 30, *[np.nan] * 3])
    np.testing.assert_array_equal(result.segment_stop[:4], [10, 20, 30, 40])
    np.testing.assert_array_equal(result.actual, future.units)
    assert result.feature.values[[0, 3]].tolist() == ["lags 31-40", "lags 1-10"]
    assert result.time[0] == np.datetime64("2026-06-30")
    assert "per step, are promo" in result.summary and "not a torch model" in result.notes
    write_result(result, tmp_path / "result.nc")
    with open_result(tmp_path / "result.nc") as stored:
        xr.testing.assert_equal(stored.load(), result)


def test_many_players_are_sampled_and_still_sum(sales):
    exact = explain_forecast(LINEAR, sales, **ROLES, **WINDOW)
    sampled = explain_forecast(LINEAR, sales, **ROLES, **WINDOW, segment_count=8, permutation_count=4)
    assert sampled.permutation_count == 4 and "standard errors" in sampled.notes
    np.testing.assert_allclose(
        sampled.shapley[:8:2].values + sampled.shapley[1:8:2].values, exact.shapley[:4]
    )
    np.testing.assert_allclose(sampled.shapley[8:], exact.shapley[4:])


def test_memory_does_not_grow_with_the_coalitions():
    series = np.random.default_rng(0).normal(size=10_000)
    model = BlackBox(lambda x, horizon: x[:, -horizon:].copy(), batched=True)
    peaks = []
    for segment_count in (1, 6, 10):
        tracemalloc.start()
        explain_forecast(model, series, context=8192, horizon=4, segment_count=segment_count)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.2 * peaks[1]


def test_chronos2_equals_the_average_over_permutations_of_upstream_calls(sales, chronos2, chronos2_directory):
    from chronos import Chronos2Pipeline

    past, future = sales[CUTOFF_ROW - 40 : CUTOFF_ROW], sales[CUTOFF_ROW : CUTOFF_ROW + 7]
    pipeline, names, values = (
        Chronos2Pipeline.from_pretrained(chronos2_directory),
        ["weather", "footfall"],
        {},
    )

    def evaluate(players):
        key = frozenset(players)
        if not key & {0, 1}:
            return np.full(7, past.units.mean())
        if key not in values:
            covariates = {name: np.array(past[name].tolist()) for name in names if name in key}
            item = {
                "target": np.where(np.repeat([0 in key, 1 in key], 20), past.units, np.nan),
                "past_covariates": covariates,
                "future_covariates": {name: np.array(future[name].tolist()) for name in key & {"weather"}},
            }
            values[key] = pipeline.predict_quantiles([item], 7, [0.5])[0][0].numpy().ravel()
        return values[key]

    players, expected = [0, 1, *names], np.zeros((4, 7))
    for order in permutations(players):
        for index, player in enumerate(order):
            expected[players.index(player)] += (evaluate(order[: index + 1]) - evaluate(order[:index])) / 24
    roles = {"target": "units", "known_covariates": "weather", "past_covariates": "footfall"}
    result = explain_forecast(chronos2, sales, **roles, **WINDOW, segment_count=2)
    np.testing.assert_allclose(result.shapley, expected, atol=2e-4)
    np.testing.assert_allclose(result.base_forecast, past.units.mean())
    assert result.absent_inputs == "masked" and "2/3 of a purely additive effect" in result.notes


def test_accepting_nan_is_not_masking(chronos2, monkeypatch):
    assert not masks_missing_values(BlackBox(np.resize, missing_values=True))
    monkeypatch.setattr(chronos2, "checkpoint", chronos2.checkpoint.__replace__(family=TIMESFM))
    assert chronos2.capabilities.missing_values and not masks_missing_values(chronos2)


def test_a_segment_without_observations_gets_zero(sales, chronos2):
    table = sales.assign(units=sales.units.mask(sales.index.isin(range(150, 160))))
    result = explain_forecast(chronos2, table, **ROLES, **WINDOW)
    np.testing.assert_allclose(result.shapley[1], 0, atol=1e-5)
    assert not result.integrated_gradients[10:20].any() and abs(result.completeness_error) < 1e-4


def test_the_context_is_limited_to_what_the_model_reads(chronos2):
    result = explain_forecast(chronos2, np.sin(np.arange(900)), context=800, horizon=40, segment_count=2)
    assert result.segment_stop.values.tolist() == [128, 256] and "at most 256 steps" in result.notes
    assert "1 to 32 steps in one pass" in result.integrated_gradients_reason.item()


def test_values_from_the_cutoff_on_are_not_read(sales, chronos2):
    is_later = sales.index >= CUTOFF_ROW
    changed = sales.assign(units=sales.units + 9 * is_later, footfall=sales.footfall + 9 * is_later)
    first, second = (
        explain_forecast(chronos2, table, **ROLES, **WINDOW, segment_count=1) for table in (sales, changed)
    )
    xr.testing.assert_equal(first.drop_vars("actual"), second.drop_vars("actual"))


def test_a_model_without_covariates_says_so(sales):
    result = explain_forecast("seasonal-naive", sales, **ROLES, **WINDOW)
    np.testing.assert_allclose(result.forecast, sales.units[CUTOFF_ROW - 7 : CUTOFF_ROW])
    np.testing.assert_allclose(result.shapley[3], result.forecast - result.history.mean())
    assert not result.shapley[4:].any() and "cannot read promo, price and footfall" in result.summary


def test_the_summary_counts_the_values_outside_the_band():
    model = BlackBox(lambda x, horizon: np.tile([1, 2, 3], (horizon, 1)), quantile_levels=[0.1, 0.5, 0.9])
    result = explain_forecast(model, np.array([1, 2, 1, 2, 0, 2, 3, 4, 5.0]), cutoff=4, horizon=6)
    assert "2 of 5 actual values fell inside the 80% band (1 below and 2 above it)" in result.summary
    assert "mean absolute error is 1.60" in result.summary


@pytest.mark.parametrize(
    ("row_count", "known_covariates", "cutoff", "horizon"),
    [(207, ["promo"], "2026-07-20", 7), (200, ["promo"], "2026-07-06", 14), (200, [], "2026-07-20", 14)],
)
def test_the_default_cutoff_is_the_latest_possible(sales, row_count, known_covariates, cutoff, horizon):
    result = explain_forecast("naive", sales[:row_count], target="units", known_covariates=known_covariates)
    assert (result.attrs["cutoff"], result.attrs["horizon"], result.attrs["season"]) == (cutoff, horizon, 7)


def test_a_column_of_a_wide_table_is_a_series():
    table = pd.DataFrame(
        {"north": np.arange(60.0), "south": -np.arange(60.0)}, pd.date_range("2026", periods=60)
    )
    result = explain_forecast("naive", table, series="south", horizon=2)
    assert explain_forecast("naive", table[["south"]], series="south", horizon=2).equals(result)
    assert result.attrs["target"] == "south" and result.forecast.values.tolist() == [-59, -59]


def test_what_if_changes_a_linear_forecast_by_its_coefficient(sales):
    promo = sales.promo[CUTOFF_ROW : CUTOFF_ROW + 7].to_numpy()
    result = explain_forecast(LINEAR, sales, **ROLES, **WINDOW, what_if={"promo": 1})
    np.testing.assert_allclose(result.what_if_change, 6 * (1 - promo), atol=1e-12)
    np.testing.assert_allclose(result.what_if_forecast, result.forecast + result.what_if_change)
    assert "With promo = 1, the mean forecast rises" in result.summary and "outside" not in result.notes
    result = explain_forecast(LINEAR, sales, **ROLES, **WINDOW, what_if={"promo": np.arange(7)})
    np.testing.assert_allclose(result.what_if_change, 6 * (np.arange(7) - promo), atol=1e-12)
    assert "promo are outside those of the context" in result.notes


def test_a_category_is_set_by_its_label(sales):
    roles = ROLES | {"known_covariates": ["weather"]}
    result = explain_forecast(LINEAR, sales, **roles, **WINDOW, what_if={"weather": "rain"})
    is_rain = (sales.weather == "rain").to_numpy()
    future = is_rain[CUTOFF_ROW : CUTOFF_ROW + 7]
    np.testing.assert_allclose(result.what_if_change, 6 * ~future, atol=1e-12)
    mean = is_rain[CUTOFF_ROW - 40 : CUTOFF_ROW].mean()
    np.testing.assert_allclose(result.shapley.loc["weather"], 6 * (future - mean))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"series": "S11"}, 'Unknown series "S11". Did you mean "S1"'),
        ({"series": None}, 'have 2 series.*Set "series" to one of: S1, S2'),
        ({"target": "unit"}, 'Did you mean "units"'),
        ({"known_covariates": ["prom"]}, 'Did you mean "promo"'),
        ({"cutoff": "2026-01-01"}, "outside the data.*choose one from 2026-01-02 to 2026-07-20"),
        ({"cutoff": "2026-07-21"}, "outside the data.*choose one from 2026-01-02 to 2026-07-20"),
        ({"cutoff": "soon"}, "cutoff must be a date"),
        (
            {"cutoff": "2026-07-20", "horizon": 10},
            '"promo" ends at 2026-07-26.*lower the horizon to 7, choose a cutoff at or before 2026-07-17',
        ),
        ({"horizon": 0}, "horizon must be a positive integer"),
        ({"segment_count": 41}, "40 steps, which is fewer than segment_count=41"),
        ({"permutation_count": 2}, "at least 4"),
        ({"what_if": {"prom": 1}}, 'Unknown known covariate "prom". Did you mean "promo"'),
        ({"what_if": ["promo"]}, "must map known covariates to values"),
        ({"what_if": {"footfall": 1}}, '"footfall" is not one'),
        ({"what_if": {"promo": [1, 0]}}, "one for each of the 7 steps"),
        ({"what_if": {"promo": "yes please"}}, "Give a finite number"),
        ({"what_if": {"weather": "snow"}, "known_covariates": ["weather"]}, "Choose from: dry, rain"),
        ({"what_if": {"promo": 1}}, "naive cannot read known covariates"),
    ],
)
def test_errors_name_the_remedy(sales, arguments, message):
    with pytest.raises(DynaprobeError, match=message):
        explain_forecast("naive", sales, **ROLES | WINDOW | arguments)
