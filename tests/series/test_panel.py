"""Panels: roles, the regular grid, selection, storage and `dynaprobe inspect`."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from dynaprobe import DynaprobeError, Panel, read_panel, read_series
from dynaprobe.cli import main
from dynaprobe.series.fetching import load_dataset
from dynaprobe.series.windows import USABLE, classify_windows

DAYS = pd.date_range("2023-12-01", periods=40)
ROLES = {"target": "units", "known_covariates": ["promo", "price"], "past_covariates": "footfall"}
BUSINESS_DAYS = pd.bdate_range("2023-02-01", periods=60)
SESSION_HOURS = BUSINESS_DAYS.repeat(7) + pd.to_timedelta(np.tile(np.arange(7) + 9.5, 60), "h")


@pytest.fixture
def retail():
    """Store 1 has no row on December 25. Store 2 opens late. Both have three days of planned covariates."""
    day = np.arange(40.0)
    columns = {"date": DAYS, "units": np.where(day < 37, day + 1, np.nan), "price": 100 + day}
    table = pd.DataFrame(columns | {"promo": ["none", "flyer"] * 20, "footfall": 200 + day})
    return pd.concat([table.drop(24).assign(store=1), table[30:].assign(store=2)], ignore_index=True)


def test_roles_gaps_and_future_covariates(retail):
    panel = read_panel(retail, **ROLES)
    expected = np.where(np.arange(40) == 24, np.nan, np.arange(40))
    assert_array_equal(panel["1"].targets, [expected[:37] + 1])
    assert_array_equal(panel["1"].past_covariates, [expected[:37] + 200])
    assert_array_equal(panel["1"].known_covariates, [1 - expected % 2, expected + 100])
    assert_array_equal(panel["1"].times.values, DAYS)
    assert_array_equal(panel[-1].times.values, DAYS[30:])
    assert (panel.categories, list(panel.lengths)) == ({"promo": ("flyer", "none")}, [37, 7])
    assert (panel.report.inserted_step_count, panel.report.filled_value_count) == (1, 0)
    assert list(panel.to_channels().channel) == ["1", "2"]
    assert len(repr(panel)) < 120


def test_fill_changes_only_targets_within_the_history(retail):
    panel = read_panel(retail, **ROLES, fill="zero")
    assert_array_equal(panel[0].targets[0, 23:26], [24, 0, 26])
    assert np.isnan(panel[0].known_covariates[:, 24]).all()
    assert list(panel.lengths) == [37, 7]
    assert "Filled 1 missing target value with zero." in panel.report.notes


def test_fill_makes_windows_across_a_closed_day_usable(retail, tmp_path):
    retail[retail.store == 1].to_csv(path := tmp_path / "a.csv", index=False)
    for fill, expected_count in (None, 0), ("zero", 8):
        series = load_dataset(path, target="units", fill=fill)
        assert (classify_windows(series, 26, 4) == USABLE).sum() == expected_count


@pytest.mark.parametrize(
    ("times", "alias", "season"),
    [
        (pd.date_range("2024", periods=60, freq="10min"), "10min", 144),
        (pd.date_range("2024-03-30", periods=60, freq="h", tz="Europe/Berlin"), "h", 24),
        (pd.date_range("2024-03-01", periods=60, tz="Europe/Berlin"), "D", 7),
        (BUSINESS_DAYS, "B", 5),
        (pd.bdate_range("2024", periods=60, freq="C", weekmask="1111110"), "D", 6),
        (SESSION_HOURS.tz_localize("America/New_York"), "h", 7),
        (pd.date_range("2024", periods=60, freq="W"), "W", 52),
        (pd.date_range("2024", periods=60, freq="28D"), "4W", 13),
        (pd.date_range("2024", periods=60, freq="ME"), "MS", 12),
        (pd.date_range("2024", periods=60, freq="QS"), "QS", 4),
        (pd.date_range("1650", periods=60, freq="YS"), "YS", 1),
        (pd.Index(np.arange(60) / 4), None, 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_grid_restores_removed_steps_and_continues(times, alias, season):
    values, removed = np.arange(len(times) - 8.0), [1, 10, 11, 12, 13, 30]
    panel = read_panel(pd.Series(np.delete(values, removed), times[:-8].delete(removed)))
    values[removed] = np.nan
    assert_array_equal(panel[0].targets, [values])
    assert list(panel.get_times(0, len(times)).to_source_index()) == list(times)
    assert (panel.frequency.alias, panel.frequency.season) == (alias, season)


def test_stated_frequency_overrides_closures():
    panel = read_panel(pd.Series(1.0, BUSINESS_DAYS), frequency="D", fill="zero")
    assert_array_equal(panel[0].targets[0], pd.date_range(*BUSINESS_DAYS[[0, -1]]).day_of_week < 5)


def test_intermittent_sales_are_daily():
    sales = pd.Series(np.random.default_rng(0).poisson(0.4, 400), pd.date_range("2024", periods=400))
    sold = sales[sales > 0]
    assert_array_equal(read_panel(sold, fill="zero")[0].targets[0], sales[sold.index[0] : sold.index[-1]])


def test_series_on_different_weekdays_keep_their_times():
    weeks = [pd.date_range(start, periods=20, freq="7D") for start in ("2024-01-01", "2024-01-03")]
    table = pd.DataFrame({"unique_id": np.repeat(["a", "b"], 20), "ds": np.concatenate(weeks), "y": 1.5})
    for series, expected in zip(read_panel(table.drop(25)), weeks, strict=True):
        assert_array_equal(series.times.values, expected)


@pytest.mark.parametrize("key", [slice(1, None), [1], ["2"], ["2", "1"]])
def test_select(retail, key):
    panel = read_panel(retail, **ROLES)
    selected = panel.select(key)
    assert_array_equal(selected[0].targets, [np.arange(31, 38)])
    assert_array_equal(selected[0].times.values, DAYS[30:])
    assert np.shares_memory(selected.targets, panel.targets) == (len(selected) == 1)


def test_split_targets_trims_each_column():
    table = pd.DataFrame(
        {"a": [1, 2, np.nan, np.nan], "b": [np.nan, 3, np.nan, 4], "z": [5, 6, 7, 8]}, DAYS[:4]
    )
    panel = read_panel(table, known_covariates="z").split_targets()
    assert_array_equal(panel["a"].targets, [[1, 2]])
    assert_array_equal(panel["b"].targets, [[3, np.nan, 4]])
    assert_array_equal(panel["b"].known_covariates, [[6, 7, 8]])
    assert_array_equal(panel["b"].times.values, DAYS[1:4])
    assert panel.report.targets_inferred


@pytest.mark.parametrize("options", [ROLES, {"target": "units"}])
def test_netcdf_round_trip_of_a_chunk(retail, tmp_path, options):
    panel = read_panel(retail.assign(date=retail.date.dt.tz_localize("Asia/Tokyo")), **options)
    panel.to_dataset().to_netcdf(path := tmp_path / "panel.nc")
    with xr.open_dataset(path) as dataset:
        chunk = Panel.from_dataset(dataset, slice(1, 2))
    for restored in chunk, read_panel(path):
        assert (restored.report, restored.frequency) == (panel.report, panel.frequency)
        assert restored.categories == panel.categories
        assert_array_equal(restored["2"].targets, [np.arange(31, 38)])
        assert_array_equal(restored["2"].known_covariates, panel["2"].known_covariates)
        assert restored["2"].times.to_source_index()[0] == pd.Timestamp("2023-12-31", tz="Asia/Tokyo")
    assert read_series(path).shape == (36, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "unit"}, 'Did you mean "units"'),
        ({"target": "promo"}, '"promo" holds text'),
        ({"target": "units", "past_covariates": "units"}, 'both "target" and "past_covariates"'),
        ({"fill": "mean"}, "zero"),
        ({"frequency": "W"}, "do not fit the grid"),
        ({"frequency": "fortnight"}, '"fortnight" is unknown'),
        ({"targets": "units"}, 'Did you mean "target"'),
    ],
)
def test_invalid_options(retail, options, message):
    with pytest.raises(DynaprobeError, match=message):
        read_panel(retail, **options)


def test_mistyped_year_does_not_allocate_a_grid():
    times = pd.date_range("2024", periods=50, freq="s").insert(0, pd.Timestamp("1924"))
    with pytest.raises(DynaprobeError, match="gap from 1924-01-01"):
        read_panel(pd.Series(1.5, times))


def test_real_covariates(real_file):
    table = pd.read_csv(path := real_file("bike-sharing.csv"))
    panel = read_panel(path, target="users", known_covariates=["weather", "hour"])
    weather, hour = panel[0].known_covariates
    assert_array_equal(np.array(panel.categories["weather"])[weather.astype(int)], table.weather)
    assert_array_equal(hour, table.hour)


def test_inspect_describes_times_that_fit_no_grid(tmp_path, capsys):
    times = DAYS[0] + pd.to_timedelta(np.random.default_rng(0).integers(20, 900, 50).cumsum(), "s")
    pd.DataFrame({"time": times, "level": np.arange(50) + 0.5}).to_csv(
        path := tmp_path / "log.csv", index=False
    )
    with pytest.raises(SystemExit, match="0"):
        main(["inspect", str(path)])
    output = " ".join(capsys.readouterr().out.split())
    assert f"Time range {times[0]} to {times[-1]}" in output and "level target 0 0.5 to 49.5" in output
    assert "Frequency irregular" in output and "do not fit the grid" in output


def test_inspect_command(retail, tmp_path, capsys):
    retail.to_csv(path := tmp_path / "sales.csv", index=False)
    with pytest.raises(SystemExit, match="0"):
        main(["inspect", str(path), "--target", "units", "--known-covariate", "promo"])
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {
        "Frequency every day; usual season 7 steps",
        "Time range 2023-12-01 to 2024-01-06",
        "store series identifier",
        "units target 1 1 to 37",
        "promo known covariate (categorical) 1 flyer, none",
        "price left out (no role)",
        "2 2023-12-31 2024-01-06 7 0",
    } <= set(lines)
    assert lines[-1].endswith("As an option: --fill.")
