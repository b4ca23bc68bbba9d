"""One concept model over many series: roles, quantiles, and the backtest."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dynaprobe import DynaprobeError, fit_concept_model, load_concept_model, read_panel, run_backtest
from dynaprobe.analysis.backtest.forecasting import forecast_windows
from dynaprobe.analysis.backtest.planning import plan_backtest
from dynaprobe.cli import main
from dynaprobe.studies.concepts.labels import filter_concepts
from dynaprobe.studies.concepts.user_tables import UserTable
from dynaprobe.studies.concepts.vocabulary import parse_vocabulary

LEVELS = {"S0": 10, "S1": 30, "S2": 100, "S3": 300, "S4": 1000}
ROLES = {"known_covariates": ["offer"], "past_covariates": ["footfall"]}
DAYS = pd.date_range("2023", periods=300, name="date")
AT, NOISE = DAYS[-7], 0.05


@pytest.fixture(scope="module")
def stores():
    """Sales rise by 50% on Saturdays and by 40% with a coupon. Footfall equals them, so it would leak."""
    rng, tables = np.random.default_rng(0), []
    for store, level in LEVELS.items():
        offer = rng.choice(["none", "coupon"], len(DAYS), p=[0.75, 0.25])
        offer[-7:] = ["none", "coupon", *["none"] * 5]
        units = level * (
            1 + 0.5 * (DAYS.day_of_week == 5) + 0.4 * (offer == "coupon") + rng.normal(0, NOISE, 300)
        )
        tables.append(pd.DataFrame({"store": store, "units": units, "offer": offer, "footfall": units}, DAYS))
    return pd.concat(tables).reset_index()


@pytest.fixture(scope="module")
def model(stores, tmp_path_factory):
    path = tmp_path_factory.mktemp("panel") / "stores.safetensors"
    fit_concept_model(stores, "units", **ROLES, lookback=14, horizon=7, epochs=8, device="cpu").save(path)
    return load_concept_model(path)


def test_all_series_are_split_at_the_same_times_and_no_window_mixes_series(stores):
    late = stores[(stores["store"] != "S1") | (stores["date"] >= DAYS[100])]
    table = UserTable.read(late, "units", None, 14, 7, ROLES)
    train, validation, test = map(table.build_windows, ("train", "validation", "test"))
    # 70% of the 1,400 values precede day 216, and 80% day 244.
    assert [windows.origins.min() for windows in (validation, test)] == [DAYS[216], DAYS[244]]
    assert [windows.times.max() for windows in (train, validation)] == [DAYS[215], DAYS[243]]
    assert np.bincount(train.series).tolist() == [196, 96, 196, 196, 196]
    relative = train.past[:, :, 0] / np.array(list(LEVELS.values()))[train.series, None]
    assert 0.7 < relative.min() < relative.max() < 2.2


def test_a_long_table_needs_only_its_target(stores):
    task = UserTable.read(stores, "units", None, 14, 7, {}).task
    assert task.channels == ("units",)
    assert UserTable.read(stores, "units", "footfall", 14, 7, {}).task.past_covariate_count == 1


@pytest.mark.parametrize("store", ["S0", "S4"])
def test_effects_are_proportional_to_the_level_of_the_series(model, stores, store):
    effects = model.explain(stores, AT, series=store)["effect"] / LEVELS[store]
    assert effects[["saturday", "offer_coupon_high"]].tolist() == pytest.approx([0.5, 0.4], abs=0.13)


def test_a_forecast_reads_only_the_known_covariates_over_the_horizon(model, stores):
    forecast, is_future = model.predict(stores, AT), stores["date"] >= AT
    assert forecast.index.tolist() == [(store, day) for store in LEVELS for day in DAYS[-7:]]
    unknown = stores.assign(**stores[["units", "footfall"]].mask(is_future, axis=0))
    assert model.predict(unknown).equals(forecast)
    without_offers = model.predict(stores.assign(offer=stores["offer"].mask(is_future, "none")), AT)
    assert (without_offers < 0.85 * forecast).xs(DAYS[-6], level="time").all()


def test_a_horizon_concept_of_a_past_covariate_is_dropped(stores):
    train = UserTable.read(stores, "units", None, 14, 7, ROLES).build_windows("train")
    text = "format_version: 1\nglobal:\n- {name: busy, rule: mean(footfall) > 200}"
    (decision,) = filter_concepts(parse_vocabulary(text, train.task.channels, "file"), train, 7)
    assert decision.dropped == 'reads the past covariate "footfall" over the horizon'


def test_a_new_series_is_forecast_and_a_short_one_is_reported(model, stores):
    new = stores[stores["store"] == "S2"].assign(store="new", units=lambda table: 1.5 * table["units"])
    forecast = model.predict(pd.concat([new, new[-10:].assign(store="short")]), AT)
    np.testing.assert_allclose(forecast["new"], new["units"][-7:], rtol=0.2)
    assert (
        '1 of the series cannot be forecast. For "short": The forecast needs 14 rows'
        in forecast.attrs["notes"]
    )
    with pytest.raises(DynaprobeError, match=r"has 5 series.*--series"):
        model.explain(stores, AT)


def test_a_backtest_scores_only_unseen_windows_with_calibrated_intervals(model, stores):
    scores = run_backtest([model], stores, target="units", **ROLES, window_count=100, step=1, draws=20)
    assert (scores.attrs["horizon"], scores.attrs["period_start"]) == (7, str(DAYS[240].date()))
    assert f"concepts was fitted on data through {DAYS[239].date()}," in scores.attrs["notes"]
    assert float(scores["mae"].sel(model="concepts")) == pytest.approx(model.scores["concepts"], rel=1e-4)
    assert scores["mase"].sel(model="concepts") < 0.6 * scores["mase"].sel(model="seasonal-naive")
    coverage = scores["coverage"].sel(model="concepts")
    np.testing.assert_allclose(coverage, coverage["interval_level"], atol=0.08)


def test_a_backtest_gives_the_quantiles_of_predict(model, stores):
    panel = read_panel(stores, target="units", **ROLES)
    plan = plan_backtest(panel, horizon=7, window_count=1, quantile_levels=[0.1, 0.5, 0.9])
    expected = model.predict(stores, AT, quantile_levels=[0.1, 0.5, 0.9])
    np.testing.assert_allclose(
        forecast_windows(model, panel, plan)["forecast"].values.reshape(-1, 3), expected, 1e-5
    )
    np.testing.assert_allclose(expected[0.5], model.predict(stores, AT))
    # The 80% interval of the noise alone is 2 × 1.28 standard deviations wide.
    widths = (expected[0.9] - expected[0.1]).groupby("series").mean() / pd.Series(LEVELS)
    assert widths.between(0.8 * 2.56 * NOISE, 2.5 * 2.56 * NOISE).all()


def test_a_shorter_horizon_and_covariate_importance_work_in_a_backtest(model, stores):
    scores = run_backtest(
        model, stores, target="units", **ROLES, horizon=3, covariate_importance=True, draws=50
    )
    assert scores["mase"].sel(model="concepts") < 0.7 * scores["mase"].sel(model="seasonal-naive")
    assert scores["covariate_effect"].sel(model="concepts", covariate="offer") == "helps"


@pytest.mark.parametrize(
    ("roles", "settings", "reason"),
    [
        (ROLES, {"window_count": 20}, 'Set "test_start"'),
        (ROLES, {"horizon": 8}, "fitted for a horizon of 7 steps"),
        (ROLES, {"context": 10}, "reads 14 steps"),
        ({"past_covariates": ["offer", "footfall"]}, {}, 'reads "offer" over the horizon'),
        ({"known_covariates": "offer"}, {}, 'reads "footfall". Name its column in "past_covariates"'),
    ],
)
def test_a_backtest_that_would_leak_or_lacks_inputs_excludes_the_model(
    model, stores, roles, settings, reason
):
    panel = read_panel(stores, target="units", **roles)
    plan = plan_backtest(panel, **{"horizon": 7, "window_count": 2} | settings)
    assert reason in forecast_windows(model, panel, plan).attrs["exclusion_reason"]


def test_a_backtest_without_unseen_windows_raises(model, stores):
    with pytest.raises(DynaprobeError, match=r"fitted on data through .* Use later data"):
        run_backtest(model, stores[stores["date"] < DAYS[245]], target="units", **ROLES)


def test_a_released_model_has_no_quantiles_and_no_known_training_period(shop):
    released = load_concept_model(Path(__file__).with_name("released-model.safetensors"))
    with pytest.raises(DynaprobeError, match="no validation errors"):
        released.predict(shop, "2024-02-05 06:00", quantile_levels=[0.9])
    with pytest.raises(DynaprobeError, match="does not record where its training data end"):
        run_backtest(released, shop, target="sales")


def test_the_commands_fit_and_forecast_a_long_table(stores, tmp_path, monkeypatch, capsys):
    def run_command(*arguments):
        with pytest.raises(SystemExit, match="0"):
            main(["concepts", *arguments])
        return capsys.readouterr().out.splitlines()

    monkeypatch.chdir(tmp_path)
    stores[stores["date"] >= DAYS[-50]].to_csv("stores.csv", index=False)
    task = ["--target", "units", "--past-covariate", "footfall", "--lookback", "4", "--horizon", "2"]
    run_command("fit", "stores.csv", *task, "--epochs", "1", "--output", "model")
    header, *rows = run_command("predict", "model", "stores.csv", "--quantile", "0.9")
    assert header == "series,time,forecast,concepts_only,quantile_0.9"
    assert [row.split(",")[0] for row in rows] == np.repeat(list(LEVELS), 2).tolist()
    assert run_command("explain", "model", "stores.csv", "--series", "S3")[0].startswith("Concept")
