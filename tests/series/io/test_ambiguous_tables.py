"""Tables that are easy to read wrongly without noticing. Each gives the right series, or a message."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.reading import read_panel, read_series

N = 40
Y = np.random.default_rng(0).normal(size=(N, 2)).round(3)
STEPS = np.arange(N)
DAYS = pd.date_range("2024-01-01", periods=N)
WEEKS = pd.date_range("2020-09-07", periods=N, freq="W-MON")
QUARTERS = pd.date_range("1962", periods=N, freq="QS")


def write_csv(columns, **options):
    return pd.DataFrame(columns).to_csv(index=False, **options)


def stack_series(first, second, name="time"):
    """Two series, with their rows in order of time."""
    rows = pd.DataFrame({"site": np.repeat(["a", "b"], N), name: np.append(first, second), "v": Y.T.ravel()})
    return rows.sort_values(name, kind="stable")


@pytest.mark.parametrize(
    ("columns", "times"),
    [
        ({"time_s": STEPS / 4}, STEPS / 4),
        ({"OpenTime": DAYS.as_unit("ms").astype(int)}, DAYS),
        ({"unix": DAYS.as_unit("s").astype(int), "date": DAYS, "step": STEPS}, DAYS),
        ({"Year": QUARTERS.year, "Qtr": "Q" + QUARTERS.quarter.astype(str)}, QUARTERS),
        ({"YEAR": DAYS.year, "DOY": DAYS.day_of_year}, DAYS),
        ({"year": WEEKS.strftime("%G"), "week": WEEKS.strftime("%V")}, WEEKS),
        ({"year": QUARTERS.year, "month": QUARTERS.month_name()}, QUARTERS),
        ({"date": QUARTERS.strftime("%b-%y")}, QUARTERS),
        ({"date": QUARTERS.strftime("%m/%d/%y")}, QUARTERS),
        ({"date": DAYS.strftime("%a %d/%m/%Y")}, DAYS),
        ({"date": DAYS.strftime("%H:%M %d/%m/%Y")}, DAYS),
        ({"date": DAYS.strftime("%d/%m/%YT%H:%M")}, DAYS),
        ({"date": DAYS.strftime("%d %m %Y")}, DAYS),
        ({"date": DAYS.strftime("%m/%d/%Y %H:%M UTC")}, DAYS),
        ({"year": DAYS.year, "month": DAYS.month, "timestamp": DAYS.as_unit("s").astype(int)}, DAYS),
    ],
    ids=lambda value: str(next(iter(pd.DataFrame(value).values))) if isinstance(value, dict) else "",
)
def test_time_column_is_detected_and_excluded(read, columns, times):
    series = read(pd.DataFrame({**columns, "y": Y[:, 0]})[::-1].to_csv(index=False))
    assert_array_equal(series.time, times)
    assert_array_equal(series.values, Y[:, :1])


@pytest.mark.parametrize("times", [STEPS / 10, 1_700_000_000 + 60 * STEPS])
def test_headerless_time_is_distinguished_from_a_trend(read, times):
    assert_array_equal(read(write_csv({0: times, 1: Y[:, 0]}, header=False)).values, Y[:, :1])
    assert read(write_csv({0: times + Y[:, 1] * np.ptp(times) / 400, 1: Y[:, 0]}, header=False)).shape == (
        N,
        2,
    )


def test_measured_times_and_a_named_index(read):
    assert read(write_csv({"response_time": Y[:, 0], "T": np.round(Y[:, 1] + 20), "year": 2024})).shape == (
        N,
        2,
    )
    assert_array_equal(read_series(pd.DataFrame(Y).rename_axis("k")).values, Y)
    assert read_series(pd.DataFrame(Y, DAYS).assign(wait=pd.Timedelta("1h"))).left_out == "wait"


def test_an_offset_after_gmt_keeps_its_sign(read):
    hours = pd.date_range("2024-03-30", periods=N, freq="h", tz="Europe/Berlin")
    series = read(write_csv({"date": hours.strftime("%a %b %d %Y %H:%M:%S GMT%z"), "y": Y[:, 0]}))
    assert_array_equal(series.time, hours.tz_convert(None))


STACKED = {
    "years": stack_series(1980 + STEPS, 1980 + STEPS, "Year"),
    "seconds": stack_series(STEPS / 2, STEPS / 2),
    "clocks a second apart": stack_series(DAYS, DAYS + pd.Timedelta("1s")),
    "a name in capitals": stack_series(DAYS, DAYS).assign(site=lambda rows: ["A", *rows.site[1:]]),
}


@pytest.mark.parametrize("case", STACKED)
@pytest.mark.parametrize("options", [{}, {"columns": "v"}])
def test_stacked_series_are_not_read_as_one(read, case, options):
    series = read(write_csv(STACKED[case]), **options)
    assert_array_equal(series.to_pandas()[["a", "b"]], Y)
    assert series.sizes["channel"] == 2


def test_series_that_barely_overlap_are_not_merged():
    series = read_series(stack_series(DAYS, DAYS + pd.Timedelta("30D")))
    assert (series.shape, series.missing_values) == ((70, 2), 0)


def test_names_that_differ_in_case_at_one_time_are_two_series():
    assert list(read_series(stack_series(DAYS, DAYS).replace({"b": "A"})).channel) == ["a", "A"]


def test_a_weekday_does_not_split_a_series():
    days = pd.bdate_range("2024", periods=200)
    assert read_series(pd.DataFrame({"Wochentag": days.day_name(), "y": 1.5}, days)).shape == (200, 1)


@pytest.mark.parametrize("order", ["site", "time"])
def test_labels_in_blocks_or_turns_with_no_time_ask_for_id_column(read, order):
    text = write_csv(stack_series(STEPS, STEPS).sort_values(order, kind="stable").drop(columns="time"))
    with pytest.raises(DynaprobeError, match=r'"site".*"id_column"'):
        read(text)
    assert_array_equal(read(text, id_column="site").values, Y)
    assert read(text, id_column="none").shape == (2 * N, 1)


def test_dates_in_digits_with_the_day_first_need_a_format(read):
    text = write_csv({"date": DAYS.strftime("%d%m%Y").astype(int), "y": Y[:, 0]})
    with pytest.raises(DynaprobeError, match='"time_format"'):
        read(text)
    assert_array_equal(read(text, time_format="%d%m%Y").time, DAYS)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date,a\n2024-01-13,1,5\n2024-01-14,2,5\n", "Line 2 has more cells"),
        ("date;a\n2024-01-13;1;5\n2024-01-14;2;5\n", "Line 2 has more cells"),
        ("a;b\n0;1\n1,230;2\n2,456;3\n", '"decimal"'),
        (write_csv({"date": DAYS.strftime("%Y-%d-%m"), "y": 1.5}), 'holds "2024-13-01"'),
        ("date,y\n2024-01-13 09:00,1\n10:00,2\n2024-01-13 11:00,3\n", 'line 3, holds "10:00"'),
        ("date,y\n01/02 10:00,1\n01/02 11:00,2\n", 'line 2, holds "01/02 10:00"'),
        ("year,month,y\n2024,1,1\n2024,1,2\n2024,1,3\n", "2 rows repeat"),
        ("year,month,day,y\n24,11,13,1\n24,11,14,2\n", '"24", "11", "13" in line 2'),
        ("date,hour,y\n2024-01-13,0,1\n2024-01-13,100,2\n2024-01-13,200,3\n", '"100" in line 3'),
        (write_csv({"date": DAYS.where(STEPS % 3 == 0), "y": 1.5}), "26 rows of 40 have no time"),
    ],
    ids=[
        "decimal commas",
        "lost name",
        "bare 0",
        "Y-D-M",
        "bare clock",
        "no year",
        "one time",
        "short year",
        "HHMM",
        "merged cells",
    ],
)
def test_refusals(read, text, message):
    with pytest.raises(DynaprobeError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a,b\n1,2\n3,4\n,5\n,6\n", [[1, 2], [3, 4], [np.nan, 5], [np.nan, 6]]),
        ("note,a\n,1\nx,2\n,4\nTotal,7\n", [[1], [2], [4]]),
        ("y\r\r\n1\r\r\n2\r\r\n3\r\r\n", [[1], [2], [3]]),
        ("a\tb\n987\t0,5\n1,230\t1,5\n", [[987, 0.5], [1.23, 1.5]]),
    ],
    ids=["a column ends early", "total under labels", "doubled line ends", "another column proves the mark"],
)
def test_rows_with_no_time(read, text, values):
    assert_array_equal(read(text).values, values)


def test_sentinel_is_missing_only_if_outlying():
    values = np.float32([[-999.9, -9999, -999, -999], [-5, 0, -990, -2000], [5, 50_000, 900, 0]])
    series = read_series(pd.DataFrame(values, columns=list("abcd")))
    assert list(np.isnan(series.values[0])) == [True, True, False, False]
    assert '-9999 is read as a missing value in "b"' in series.notes
    assert "-999 is read as a number" in series.notes


def test_unwritten_netcdf_values_are_missing(tmp_path):
    import netCDF4

    with netCDF4.Dataset(tmp_path / "a.nc", "w") as file:
        file.createDimension("time", 3)
        file.createVariable("y", "f4", ("time",))[:2] = [1, 2]
    assert xr.load_dataarray(tmp_path / "a.nc")[2] > 1e36
    assert_array_equal(read_series(tmp_path / "a.nc").values, [[1], [2], [np.nan]])


@pytest.mark.parametrize("prefix", ["V", "d_", ""])
def test_numbered_step_columns_need_a_row_identifier(tmp_path, prefix):
    values = np.random.default_rng(0).normal(size=(30, 14)).round(2)
    table = pd.DataFrame(values, columns=[f"{prefix}{step}" for step in range(1, 15)])
    assert read_series(table).shape == (30, 14)
    table.insert(0, "id", [f"H{row}" for row in range(30)])
    table.to_csv(path := tmp_path / "wide.csv", index=False)
    assert_array_equal(read_series(path), values.T)
    np.testing.assert_array_equal(read_series(path, time_column="none"), values)


@pytest.mark.parametrize("first", [0, 1])
def test_daily_rows_under_24_bare_numbers_need_a_frequency(first, read):
    values = np.random.default_rng(0).normal(size=(N, 24)).round(3)
    text = pd.DataFrame(values, DAYS.rename("date"), range(first, first + 24)).to_csv()
    with pytest.raises(DynaprobeError, match=r'times of day or separate series\. Set "frequency" to "60min"'):
        read(text)
    assert_array_equal(read(text, frequency="60min").values.ravel(), values.ravel())
    assert_array_equal(read(text, frequency="D"), values)
    assert_array_equal(read(pd.DataFrame(values, WEEKS.rename("date")).to_csv()), values)


@pytest.mark.parametrize(("prefix", "filler"), [("d", np.nan), ("", 0), ("VALUE", -9999)])
def test_monthly_rows_under_31_days_are_a_daily_series(prefix, filler, read):
    days = pd.date_range("2024-01-01", "2024-06-30")
    values = np.random.default_rng(0).uniform(1, 9, len(days)).round(2)
    long_table = pd.DataFrame({"year": days.year, "month": days.month, "day": days.day, "value": values})
    table = long_table.pivot(index=["year", "month"], columns="day", values="value").add_prefix(prefix)
    series = read(table.fillna(filler).to_csv())
    assert_array_equal(series.time, days)
    assert_array_equal(series.values.ravel(), values)
    # A value on February 31 shows that the columns are not days.
    assert read(table.fillna(5.5).to_csv()).shape == (6, 31)


def test_a_price_floor_is_not_taken_for_a_missing_value_without_evidence(read):
    prices = np.append(np.linspace(-60, 200, N - 3), [-500] * 3)
    with pytest.raises(DynaprobeError, match=r"holds -500 in 3 rows.*valid_values"):
        read(write_csv({"date": DAYS, "price": prices}))
    assert_array_equal(
        read(write_csv({"date": DAYS, "price": prices}), valid_values=-500).values.ravel(), prices
    )
    counts = np.append(np.arange(N - 3), [-500] * 3)
    assert read(write_csv({"date": DAYS, "price": prices, "count": counts})).isnull().sum() == 6


@pytest.mark.parametrize("alias", ["SMS", "SMS-16", "SME"])
def test_data_that_comes_twice_a_month_has_a_season_of_24(alias):
    times = pd.date_range("2023-01-01", periods=N + 3, freq=alias)
    panel = read_panel(pd.DataFrame({"date": times[:N], "v": Y[:, 0]}).drop(index=7))
    assert (panel.frequency.alias, panel.frequency.season) == ("SMS", 24)
    assert abs(panel.get_times(0, N + 3).to_source_index() - times).max().days == (alias != "SMS")
