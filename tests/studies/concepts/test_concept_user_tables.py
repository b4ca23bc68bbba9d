"""A forecast uses the table's local time, and the reading options of the fit."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from dynaprobe import DynaprobeError, plot_result, read_series, run_backtest
from dynaprobe.series.io.reading import read_panel
from dynaprobe.studies.concepts.api import fit_concept_model
from dynaprobe.studies.concepts.forecast_window import build_window_at
from dynaprobe.studies.concepts.model import ConceptModel, load_concept_model
from dynaprobe.studies.concepts.user_tables import UserTable, read_table
from dynaprobe.studies.concepts.windows import ConceptTask

AT = "2024-02-05 06:00"


def reindex_shop(shop, times):
    """Return the shop's values at `times`, with the last 8 sales missing."""
    table = shop.iloc[np.arange(-len(times), 0) % len(shop)].set_axis(times.rename("time"))
    return table.assign(sales=np.r_[table["sales"].values[:-8], [np.nan] * 8])


@pytest.fixture(scope="module")
def model_with_gaps(shop):
    """Every third price is marked as missing."""
    table = shop[:400].reset_index(names="when")
    table.loc[1::3, "price"] = 9999
    options = {"future_known": True, "lookback": 6, "horizon": 3, "epochs": 1}
    return table, fit_concept_model(table, "sales", "price", **options, missing=9999, time_column="when")


def test_a_zone_changes_neither_the_forecast_nor_its_hours(shop_model, shop):
    zoned, naive_forecast = shop.tz_localize("America/New_York"), shop_model.predict(shop, AT)
    expected = naive_forecast.tz_localize("America/New_York")
    for table, at in [(zoned, AT), (zoned, "2024-02-05 11:00Z"), (read_series(zoned), AT)]:
        pd.testing.assert_series_equal(shop_model.predict(table, at), expected)
    written = shop_model.predict(zoned.set_axis(zoned.index.astype(str)), AT)
    assert (str(written.index[0]), written.tolist()) == (f"{AT}:00-05:00", naive_forecast.tolist())


def test_a_change_of_the_clocks_long_ago_changes_nothing(shop_model, shop):
    table = reindex_shop(
        shop, pd.date_range("2024", "2024-07-01 12:00", freq="h", tz="Europe/Berlin").tz_localize(None)
    )
    forecast = shop_model.predict(table)
    assert forecast.index.equals(table.index[-8:])
    assert forecast.equals(shop_model.predict(table[-100:]))
    train = UserTable.read(table, "sales", None, 4, 2, {}).build_windows("train")
    assert train.clock[-1, 4] == table.index[train.rows[-1]]


def test_an_ambiguous_hour_needs_its_offset(shop_model, shop):
    table = reindex_shop(shop, pd.date_range("2024-10-25", periods=80, freq="h", tz="Europe/Berlin"))
    with pytest.raises(DynaprobeError, match=r"occurs twice.*02:00:00\+02:00"):
        shop_model.predict(table, "2024-10-27 02:00")
    assert shop_model.predict(table, "2024-10-27 02:00+01:00").index.equals(table.index[51:59])


def test_a_saved_model_reads_as_it_was_fitted(model_with_gaps, tmp_path):
    table, fitted = model_with_gaps
    fitted.save(tmp_path / "model")
    model, at = load_concept_model(tmp_path / "model"), table["when"][300]
    expected = model.predict(table.replace(9999, np.nan), at)
    assert model.predict(table, at).equals(expected)
    assert model.predict(read_series(table), at).equals(expected)
    assert model.predict(table, at, missing=[-1]).equals(expected)
    with pytest.raises(DynaprobeError, match=r"the model keeps .*time_column"):
        model.predict(table.rename(columns={"when": "date"}), at)


def test_only_gaps_like_those_of_the_training_are_filled_in(model_with_gaps):
    table, model = model_with_gaps
    assert '"price" lacks 1 value in the horizon' in model.predict(table, table["when"][300]).attrs["notes"]
    with pytest.raises(DynaprobeError, match=r"lacks 2 of its 3 values.*at most 1 missing"):
        model.predict(table.assign(price=table["price"].drop(302)), table["when"][300])


def test_plot_result_draws_one_bar_per_effect(shop_model, shop):
    effects = shop_model.explain(shop, AT)
    bars = plot_result(effects).axes[0].patches
    np.testing.assert_array_equal([bar.get_width() for bar in bars], effects["effect"][:20])


def test_an_explanation_names_the_better_baselines(shop_model, shop):
    def get_notes(**scores):
        record = shop_model.forecaster.record | {"scores": {"concepts": 2, "concepts-only": 1} | scores}
        return ConceptModel(replace(shop_model.forecaster, record=record)).explain(shop, AT).attrs["notes"]

    assert get_notes(linear=3) == ""
    assert "loses to: persistence (0.5), linear (1.5)." in get_notes(linear=1.5, constant=3, persistence=0.5)


def test_dropped_horizon_concepts_are_reported(shop, tmp_path):
    (file := tmp_path / "mine.yaml").write_text(
        "format_version: 1\nlookback:\n- {name: up, rule: last(sales) > mean(sales)}\n"
        "subwindow:\n- {name: early, rule: hour < 8}\n"
    )
    model = fit_concept_model(shop[:300], "sales", lookback=6, horizon=3, epochs=1, concepts=file)
    assert list(model.dropped) == ["early"]
    with pytest.raises(DynaprobeError, match=r"the fit left it out.*--future-known"):
        model.predict(shop, concepts={"early": 1})


def test_a_model_reads_the_columns_that_it_was_fitted_on():
    rng, times = np.random.default_rng(0), pd.date_range("2024", periods=300, freq="h", name="time")
    shops = [pd.DataFrame({"shop": shop, "sales": rng.normal(size=300), "cost": 1.5}, times) for shop in "AB"]
    table = pd.concat(shops).reset_index()
    model = fit_concept_model(table, "A", lookback=8, horizon=2, epochs=1, columns="sales")
    assert model.forecaster.task.channels == ("A", "B")
    assert model.predict(table).equals(model.predict(model.read(table)))


def test_a_missing_row_is_a_reported_missing_value(shop_model, shop):
    with_empty_row = shop.copy()
    with_empty_row.iloc[840] = np.nan
    forecast = shop_model.predict(shop.drop(shop.index[840]), AT)
    assert forecast.equals(shop_model.predict(with_empty_row, AT))
    assert '"sales" lacks 1 value in the look-back' in forecast.attrs["notes"]


def test_a_yearly_closure_leaves_windows_that_are_longer_than_a_year():
    days = pd.date_range("2010", "2021-12-31", freq="D")
    table = pd.DataFrame({"sales": np.arange(len(days)) % 7 + 1.0}, days)[
        (days.month != 12) | (days.day != 25)
    ]
    train = UserTable.read(table, "sales", None, 370, 7, {}).build_windows("train")
    assert (np.diff(train.times) == np.timedelta64(1, "D")).all()
    assert set((~train.past_observed).sum((1, 2))) == {1, 2}


def test_a_long_gap_does_not_take_up_the_validation_split(shop):
    table = shop.set_axis(shop.index + pd.to_timedelta(300 * (np.arange(len(shop)) >= 700), "h"))
    user_table = UserTable.read(table, "sales", None, 16, 8, {})
    assert user_table.build_windows("validation").times[0, 0] == table.index[630]


@pytest.mark.parametrize("frequency", ["B", "MS", "ME", "W-MON"])
def test_the_horizon_continues_the_calendar(frequency):
    times = pd.date_range("2000", periods=67, freq=frequency)
    panel = read_table(pd.DataFrame({"y": np.arange(60.0)}, times[:60]), {}, "y")
    assert (
        build_window_at(panel, ConceptTask(("y",), (0.0,), 8, 7), False, None, None)[1].tolist()
        == times[60:].tolist()
    )


def test_a_model_of_one_series_forecasts_each_series_of_a_panel(shop_model, shop):
    store = reindex_shop(shop, shop.index).reset_index()
    table = pd.concat([store.assign(store="A"), store.assign(store="B", sales=2 * store["sales"])])
    panel = read_panel(table, target="sales", known_covariates=["price", "wind (m/s)"])
    expected = shop_model.predict(reindex_shop(shop, shop.index))
    pd.testing.assert_series_equal(shop_model.predict(panel, series="A"), expected)
    pd.testing.assert_series_equal(shop_model.predict(panel)["A"], expected, rtol=1e-5)


def test_a_backtest_in_another_zone_scores_no_training_row(shop):
    table = shop[["sales"]][:100].tz_localize("America/New_York")
    model = fit_concept_model(table, "sales", lookback=4, horizon=2, epochs=1)
    for zone in ("America/New_York", "UTC", "Asia/Tokyo"):
        scores = run_backtest(
            model, table.tz_convert(zone), target="sales", window_count=50, step=1, draws=10
        )
        assert pd.Timestamp(scores.attrs["period_start"]) == table.index[80]
