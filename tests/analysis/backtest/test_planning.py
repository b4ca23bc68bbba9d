import numpy as np
import pandas as pd
import pytest

from dynaprobe import DynaprobeError
from dynaprobe.analysis.backtest.columns import describe_covariate_pattern
from dynaprobe.analysis.backtest.planning import plan_backtest
from dynaprobe.series.io.reading import read_panel

SETTINGS = ("horizon", "context", "season", "window_count")


def read_noise(length, frequency, **options):
    index = pd.date_range("2015-01-01", periods=length, freq=frequency, **options)
    return read_panel(pd.Series(np.random.default_rng(0).normal(size=length), index, name="y"))


def test_cutoffs_count_back_from_the_end_of_each_series(build_sales):
    panel = read_panel(build_sales([40, 22, 12]), target="units")
    plan = plan_backtest(panel, horizon=5, step=4, window_count=4)
    assert plan["cutoff"].values.tolist() == [23, 27, 31, 35, 9, 13, 17]
    assert plan["series"].values.tolist() == ["S000", "S001"]
    assert (plan.attrs["period_start"], plan.attrs["period_end"]) == ("2024-12-15", "2024-12-31")
    assert "1 series had no window" in plan.attrs["notes"]


def test_scale_uses_the_entire_history_before_the_cutoff():
    values = np.arange(20.0) ** 2
    values[3] = np.nan
    plan = plan_backtest(read_panel(values), horizon=4, context=3, season=2, window_count=2)
    expected = [np.nanmean(np.abs(values[2:cutoff] - values[: cutoff - 2])) for cutoff in (12, 16)]
    np.testing.assert_allclose(plan["scale"], expected)


def test_windows_without_an_observed_context_or_horizon_are_dropped():
    values = np.arange(30.0)
    values[15:20] = np.nan
    plan = plan_backtest(read_panel(values), horizon=5, context=5, window_count=4)
    assert plan["cutoff"].values.tolist() == [10, 25]


@pytest.mark.parametrize(
    ("length", "frequency", "expected"),
    [
        (120, "MS", (12, 108, 12, 5)),
        (60, "MS", (6, 54, 12, 5)),
        (17_000, "h", (24, 512, 24, 100)),
        (730, "D", (14, 512, 7, 26)),
        (70, "W", (7, 63, 1, 5)),
    ],
)
def test_defaults_follow_from_frequency_and_length(length, frequency, expected):
    plan = plan_backtest(read_noise(length, frequency))
    assert tuple(plan.attrs[name] for name in SETTINGS) == expected
    assert set(SETTINGS) <= set(plan.attrs["inferred_settings"].split())
    assert ("too short for the usual season of 52" in plan.attrs["notes"]) == (frequency == "W")


@pytest.mark.parametrize(
    ("test_start", "expected"),
    [
        ("2015-01-08", "2015-01-08 00:00:00+01:00"),
        ("2015-01-08 00:01", "2015-01-09 00:00:00+01:00"),
        ("2015-01-07 23:00Z", "2015-01-08 00:00:00+01:00"),
        ("2015-01-08 00:00Z", "2015-01-09 00:00:00+01:00"),
    ],
)
def test_test_start_keeps_only_windows_from_that_time_on(test_start, expected):
    plan = plan_backtest(read_noise(240, "h", tz="Europe/Berlin"), horizon=24, test_start=test_start)
    assert plan.attrs["period_start"] == expected


def test_test_start_is_a_step_for_a_series_without_dates():
    plan = plan_backtest(read_panel(np.arange(100.0)), horizon=10, window_count=9, test_start=75)
    assert plan["cutoff"].values.tolist() == [80, 90]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"horizon": 0}, "horizon must be a positive integer"),
        ({"horizon": 95, "season": 7}, "at most 100 steps per series, but horizon=95 and season=7 need 103"),
        ({"test_start": "2016-01-01"}, "ends at 2015-04-10, .* Choose an earlier test_start"),
        ({"test_start": "last week"}, "test_start must be a date"),
        ({"test_start": 50}, "test_start must be a date"),
        ({"quantile_levels": [10, 90]}, r"levels in \(0, 1\)"),
    ],
)
def test_invalid_settings_name_the_cause(settings, message):
    with pytest.raises(DynaprobeError, match=message):
        plan_backtest(read_noise(100, "D"), **settings)


def test_flags_prices_and_calendar_fields_are_recognized_but_intermittent_sales_are_not():
    rng, days = np.random.default_rng(0), np.arange(700.0)
    columns = {
        "two distinct values": rng.integers(2, size=700),
        "long periods": rng.uniform(1, 9, 50).repeat(14),
        "every season": np.sin(2 * np.pi * days / 7),
        "counts the steps": days % 30,
    }
    for expected, values in columns.items():
        assert expected in describe_covariate_pattern(values.astype(float), 7)
    for rate in 0.1, 1, 100:
        assert describe_covariate_pattern(rng.poisson(rate, 700).astype(float), 7) == ""
