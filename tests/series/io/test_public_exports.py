"""Layouts and notations in the exports of statistical offices, grid operators, retailers and exchanges."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dynaprobe import DynaprobeError, read_panel, read_series
from dynaprobe.series.windows import GAP, classify_windows

VALUES = np.random.default_rng(0).normal(50, size=72).round(2)
DAYS = pd.date_range("2024-01-01", periods=12)


def format_rows(*rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


@pytest.mark.parametrize("years", [range(1990, 1996), range(1990, 2020, 5), range(2020, 2014, -1)])
@pytest.mark.parametrize("title", ["", "Data Source,Indicators,\n\nLast Updated Date,2024-06-28,\n\n"])
def test_years_are_a_header_with_a_trailing_delimiter_and_any_step(read, title, years):
    rows = [["Aruba", "ABW", *VALUES[:6], ""], ["Chile", "CHL", *VALUES[6:12], ""]]
    series = read(title + format_rows(["Country", "Code", *years, ""], *rows))
    assert series.shape == (6, 2)
    assert_array_equal(
        series.sel(time=list(years), channel=["Aruba/ABW", "Chile/CHL"]).T, VALUES[:12].reshape(2, 6)
    )


@pytest.mark.parametrize(
    ("names", "first_time"),
    [
        ([f"{year} [YR{year}]" for year in range(1990, 2002)], 1990),
        ([1970, 1980, 1990, *range(2000, 2009)], 1970),
        (range(202001, 202013), np.datetime64("2020-01-01")),
        (pd.date_range("2020", periods=12, freq="MS").strftime("%b"), 0),
    ],
)
def test_a_header_of_periods_is_not_read_as_channels(read, names, first_time):
    series = read(format_rows(["Region", *names], ["North", *VALUES[:12]], ["South", *VALUES[12:24]]))
    assert_array_equal(series.T, VALUES[:24].reshape(2, 12))
    assert series["time"].values[0] == first_time


def test_a_row_per_year_with_a_column_per_quarter(read):
    series = read("Year,Q1,Q2,Q3,Q4\n2020,1,2,3,4\n2021,5,6,7,8\n")
    assert series.values.ravel().tolist() == list(range(1, 9)) and series.attrs["frequency"] == "QS"


def test_a_period_without_any_value_does_not_hide_the_header(read):
    text = "geo\t2015-Q1\t2015-Q2\t2015-Q3\t2015-Q4\nAT\t1.5\t: \t2.5\t3.5\nBE\t4.5\t: \t5.5\t6.5\n"
    assert_array_equal(read(text).T, [[1.5, np.nan, 2.5, 3.5], [4.5, np.nan, 5.5, 6.5]])


@pytest.mark.parametrize("options", [{}, {"time_column": "date"}])
@pytest.mark.parametrize(
    ("names", "start"),
    [
        ([f"h{hour}" for hour in range(1, 25)], "00:00"),
        ([f"{hour:02}:00" for hour in range(24)], "00:00"),
        ([f"{hour % 24}:00" for hour in range(1, 25)], "01:00"),
    ],
)
def test_a_row_per_day_with_a_column_per_hour_is_one_hourly_series(read, names, start, options):
    rows = [[day.date(), *values] for day, values in zip(DAYS, VALUES.reshape(3, 24), strict=False)]
    series = read(format_rows(["date", *names], *rows), **options)
    assert_array_equal(series, VALUES[:, None])
    assert_array_equal(series["time"], pd.date_range(f"2024-01-01 {start}", periods=72, freq="h"))


def test_columns_named_like_hours_are_series_beside_hourly_times():
    times = pd.date_range("2024", periods=3, freq="h", name="time")
    table = pd.DataFrame(VALUES.reshape(3, 24), times, [f"h{number}" for number in range(1, 25)])
    assert_array_equal(read_series(table), table)


def test_annual_rows_above_quarterly_ones_are_not_taken_for_titles(read):
    quarters = [[f"2000 Q{quarter}", 100 + quarter] for quarter in range(1, 5)]
    with pytest.raises(DynaprobeError, match=r'Line 3 and the line above it hold numbers, but "2001"'):
        read(format_rows(["Title", "GDP"], [2000, 410], [2001, 420], *quarters))


def test_a_labelled_row_of_codes_below_the_header_is_left_out(read):
    series = read("date,RPI\nTransform:,5\n2024-01-01,1.5\n2024-02-01,2.5\n")
    assert series.values.tolist() == [[1.5], [2.5]] and "(line 2)" in series.attrs["notes"]


def test_semicolons_after_a_clock_are_delimiters(read):
    rows = [[f"13.01.2023 0{hour}:00", f"13.01.2023 0{hour + 1}:00", f"9.15{hour},25"] for hour in range(3)]
    series = read(format_rows(["von", "bis", "Last"], *rows, delimiter=";"))
    assert series.values.ravel().tolist() == [9150.25, 9151.25, 9152.25]


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("time", ["2020-52", "2020-53", "2021-01"], ["2020-12-21", "2020-12-28", "2021-01-04"]),
        ("week", ["2021-01", "2021-02", "2021-03"], ["2021-01-04", "2021-01-11", "2021-01-18"]),
        ("time", ["2009-10", "2010-11", "2011-12"], ["2009-01-01", "2010-01-01", "2011-01-01"]),
        ("time", ["2009-10", "2009-11", "2009-12"], ["2009-10-01", "2009-11-01", "2009-12-01"]),
    ],
)
def test_a_year_with_a_number_is_a_week_a_fiscal_year_or_a_month(read, name, cells, expected):
    series = read(format_rows([name, "cases"], *zip(cells, VALUES, strict=False)))
    assert_array_equal(series["time"], pd.to_datetime(expected))


def test_a_missing_value_code_of_one_column_applies_to_a_single_outlier_in_another():
    table = pd.DataFrame({"CO": VALUES[:12], "T": VALUES[12:24] - 50, "balance": np.arange(-200, 1000, 100)})
    table.loc[[2, 5], "CO"] = table.loc[7, "T"] = -200
    assert read_series(table).isnull().sum("time").values.tolist() == [2, 1, 0]


def test_a_recurring_negative_run_of_nines_is_missing():
    assert read_series(np.r_[-9.99, -9.99, VALUES]).attrs["missing_values"] == 2


def test_labels_that_are_mostly_a_number_are_categorical():
    table = pd.DataFrame({"date": DAYS, "sales": VALUES[:12], "holiday": list("000a0000b000")})
    assert read_series(table).attrs["left_out"] == read_series(table.assign(holiday="a")).attrs["left_out"]
    panel = read_panel(table, known_covariates="holiday")
    assert panel.categories == {"holiday": ("0", "a", "b")}
    assert panel[0].known_covariates.tolist() == [[0, 0, 0, 1, 0, 0, 0, 0, 2, 0, 0, 0]]


def test_nights_are_not_gaps_on_either_side_of_a_clock_change():
    days = pd.bdate_range("2023-03-01", "2023-03-31")
    times = pd.DatetimeIndex([day + pd.Timedelta(hours=hour) for day in days for hour in range(10, 16)])
    series = read_series(pd.Series(np.arange(len(times)), times.tz_localize("America/New_York")))
    assert series.attrs["gaps"] == 0 and not (classify_windows(series, 12, 6) == GAP).any()
