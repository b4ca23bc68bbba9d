"""Explanations recover the signs and sizes of effects that the data were generated with."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dynaprobe import ConceptModel, fit_concept_model, load_concept_model


@pytest.fixture(scope="module")
def daily_sales():
    """A level of 100, with +20% on Fridays, +50% on Saturdays, and -30 on the days with road works."""
    rng, days = np.random.default_rng(0), pd.date_range("2021", periods=500, freq="D", name="date")
    road_works = (rng.random(len(days)) < 0.2).astype(float)
    road_works[-7:] = [1, 0, 0, 0, 1, 0, 0]
    weekly = 1 + 0.2 * (days.day_of_week == 4) + 0.5 * (days.day_of_week == 5)
    sales = 100 * weekly - 30 * road_works + rng.normal(0, 2, len(days))
    return pd.DataFrame({"sales": sales, "road_works": road_works}, days)


@pytest.fixture(scope="module")
def daily_model(daily_sales):
    return fit_concept_model(
        daily_sales, "sales", future_known=True, lookback=7, horizon=7, epochs=12, device="cpu"
    )


@pytest.mark.parametrize("start", [-7, -10])
def test_weekly_peaks_and_a_covariate_have_their_true_effects(daily_model, daily_sales, start):
    explanation = daily_model.explain(daily_sales, daily_sales.index[start])
    expected = {"friday": 20, "saturday": 50, "road_works_high": -30, "monday": 0, "thursday": 0, "sunday": 0}
    assert explanation["effect"][list(expected)].to_dict() == pytest.approx(expected, abs=4)
    assert explanation["steps"][["friday", "saturday"]].tolist() == [1, 1]
    assert explanation.loc["saturday", "size"] == pytest.approx(50 / 7, abs=0.6)


def test_each_day_is_a_sub_window_although_the_horizon_is_even(daily_sales):
    model = fit_concept_model(daily_sales[:200], "sales", lookback=7, horizon=4, epochs=1, device="cpu")
    assert model.forecaster.sub_windows == 4


def test_a_concept_without_an_effect_on_the_total_has_none(daily_model, daily_sales):
    """The look-back's first weekday shifts the weekly peaks within the horizon, and leaves their sum unchanged."""
    explanation = daily_model.explain(daily_sales, daily_sales.index[-7])
    concept = explanation.loc[f"past_starts_on_{daily_sales.index[-14].day_name().lower()}"]
    assert (concept["steps"], concept["effect"]) == (7, pytest.approx(0, abs=1))
    assert (explanation["effect"][explanation["steps"] == 0] == 0).all()


def test_a_graded_concept_has_the_effect_of_the_distance_from_typical_values(shop_model, shop):
    """Sales fall by 10 per unit of price, so the effect is -10 times the price's excess over the other prices."""
    start = shop["price"][700:].rolling(8).min().idxmax() - pd.Timedelta(hours=7)
    explanation = shop_model.explain(shop, start)
    threshold = float(explanation.loc["price_high", "rule"].partition(">")[2])
    prices = shop["price"][start:][:8].values.reshape(4, 2).mean(1)
    expected = -10 * (prices[prices > threshold].mean() - shop["price"][shop["price"] < threshold].median())
    assert explanation.loc["price_high", "effect"] == pytest.approx(expected, rel=0.25)


def test_a_saved_model_gives_the_same_explanation(daily_model, daily_sales, tmp_path):
    daily_model.save(tmp_path / "model")
    at = daily_sales.index[-7]
    actual = load_concept_model(tmp_path / "model", "cpu").explain(daily_sales, at)
    pd.testing.assert_frame_equal(actual, daily_model.explain(daily_sales, at))


def test_an_effect_without_a_control_window_is_nan_with_a_reason(daily_model, daily_sales):
    reference = daily_model.forecaster.reference
    holds = {scope: np.ones_like(values) for scope, values in reference.holds.items()}
    forecaster = replace(daily_model.forecaster, reference=replace(reference, holds=holds))
    explanation = ConceptModel(forecaster).explain(daily_sales, daily_sales.index[-7])
    assert np.isnan(explanation.loc["friday", "effect"])
    assert "holds in every reference window" in explanation.attrs["notes"]


def test_a_released_model_is_explained_against_the_lowest_activation(shop):
    model, at = load_concept_model(Path(__file__).with_name("released-model.safetensors")), "2024-02-05 06:00"
    explanation = model.explain(shop, at)
    holds = shop["price"][at:][:8].values.reshape(4, 2).mean(1).repeat(2) < 4.38
    expected = (model.predict(shop, at) - model.predict(shop, at, concepts={"price_low": 0}))[holds].mean()
    assert explanation.loc["price_low", "effect"] == pytest.approx(expected)
    assert expected > 0
    assert "no reference windows" in explanation.attrs["notes"]
