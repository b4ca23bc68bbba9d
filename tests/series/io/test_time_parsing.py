import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.reading import read_series

HOURS = pd.date_range("2024-02-11", periods=72, freq="h")
MONTHS = pd.date_range("2019-01-01", periods=30, freq="MS")


def write_csv(times, name="when"):
    return pd.DataFrame({name: times, "y": np.arange(len(times)) / 2}).to_csv(index=False)


@pytest.mark.parametrize(
    ("times", "time_format"),
    [
        (HOURS, "%Y/%m/%d %H:%M"),
        (HOURS, "%Y-%m-%dT%H:%M:%SZ"),
        (HOURS, "%Y%m%dT%H%M%S"),
        (HOURS, "%d/%m/%Y %H:%M"),
        (HOURS, "%d.%m.%y %H.%M"),
        (HOURS, "%m/%d/%Y %I:%M:%S %p"),
        (HOURS, "%Y-%m-%d %H:%M CET"),
        (HOURS, "%d.%m.%Y %H:%M - %d.%m.%Y %H:59"),
        (HOURS, "%d-%b-%Y %H:%M"),
        (HOURS, "%A, %B %d, %Y %I:%M %p"),
        (HOURS[:48], "%m/%d/%Y %H:%M"),
        (MONTHS, "%d/%m/%Y"),
        (MONTHS, "%m/%d/%Y"),
        (MONTHS, "%Y-%m"),
        (MONTHS, "%m/%Y"),
        (MONTHS, "%b-%y"),
        (MONTHS, "%B %Y"),
        (MONTHS, "%YM%m"),
        (pd.date_range("2020-11-02", periods=20, freq="W-MON"), "%G-W%V"),
    ],
)
def test_date_formats(read, times, time_format):
    series = read(write_csv(times.strftime(time_format)))
    assert_array_equal(series.time, times)
    assert_array_equal(series.values[:, 0], np.arange(len(times)) / 2)
    assert series.gaps == 0


@pytest.mark.parametrize(
    "columns",
    [
        {"Date": HOURS.strftime("%d.%m.%Y"), "Time": HOURS.strftime("%H:%M")},
        {"date": HOURS.date, "hour": HOURS.hour},
        {"No": range(1, 73), "year": HOURS.year, "month": HOURS.month, "day": HOURS.day, "hour": HOURS.hour},
        {"timestamp": HOURS.as_unit("ms").astype(int)},
        {"date": HOURS.strftime("%Y%m%d%H")},
        {"date": 45333 + np.arange(72) / 24},
        {"date": [text.removesuffix(" 00:00") for text in HOURS.strftime("%d/%m/%Y %H:%M")]},
        {"date": [f"{(hour - pd.Timedelta('1h')).date()} {hour.hour or 24:02}:00" for hour in HOURS]},
    ],
    ids=["date and clock", "date and hour", "parts", "unix", "compact", "serial", "bare midnight", "24:00"],
)
def test_composite_and_numeric_times(read, columns):
    series = read(pd.DataFrame({**columns, "y": 1.5}).to_csv(index=False))
    assert_array_equal(series.time, HOURS)
    assert list(series.channel) == ["y"]


def test_quarters(read):
    assert_array_equal(read(write_csv(["Q1 2019", "Q2 2019", "Q3 2019"])).time, MONTHS[:9:3])


def test_ambiguous_dates_ask_for_the_order(read):
    text = write_csv(["01/02/2024", "02/02/2024", "03/02/2024"])
    with pytest.raises(DynaprobeError, match=r'01/02/2024.*"day_first"'):
        read(text)
    assert read(text, day_first=True).time[0] == np.datetime64("2024-02-01")
    assert read(text, day_first=False).time[0] == np.datetime64("2024-01-02")


@pytest.mark.parametrize(
    ("dates", "options"),
    [
        (["2024-02-28", "2024-02-30", "2024-03-01"], {}),
        (["12/01/2024", "13/01/2024", "14/01/2024"], {"day_first": False}),
        (["13/01/2024", "01/14/2024", "15/01/2024"], {}),
    ],
)
def test_an_impossible_date_is_refused_by_line(read, dates, options):
    with pytest.raises(DynaprobeError, match=f'line 3, holds "{dates[1]}"'):
        read(write_csv(dates), **options)


def test_time_format(read):
    text = write_csv(["2024年1月30日", "2024年1月31日"], "date")
    with pytest.raises(DynaprobeError, match='"time_format"'):
        read(text)
    assert read(text, time_format="%Y年%m月%d日").time[1] == np.datetime64("2024-01-31")


@pytest.mark.parametrize("dates", [["Jan 30", "Jan 31", "Feb 01"], ["24-01-13", "24-01-14", "24-01-15"]])
def test_a_day_is_not_taken_for_a_year(read, dates):
    with pytest.raises(DynaprobeError, match='"time_format"'):
        read(write_csv(dates))


def test_times_of_day_alone(read):
    assert_array_equal(read(write_csv(["10:02", "10:01", "10:00"], "time")).time, [36_000, 36_060, 36_120])
    assert_array_equal(read(write_csv(["23:00", "0:00", "1:00"], "time")).values[:, 0], [0, 0.5, 1])


def test_years_or_months_across_the_header(read):
    by_year = read("country,2000,2001,2002\nA,1,2,3.5\nB,5,6,7\n")
    assert by_year.to_pandas().to_dict()["A"] == {2000: 1, 2001: 2, 2002: 3.5}
    grid = pd.DataFrame(np.arange(24).reshape(2, 12), [2019, 2020], MONTHS[:12].strftime("%b"))
    by_month = read(grid.to_csv(index_label="Year"))
    assert_array_equal(by_month.time, MONTHS[:24])
    assert_array_equal(by_month.values[:, 0], range(24))


def test_calendar_features_are_not_channels():
    series = read_series(pd.DataFrame({"y": 1.5, "hour": HOURS.hour, "Month": 2}, HOURS))
    assert (list(series.channel), series.left_out) == (["y"], "hour, Month")


BERLIN = {"start": "2023-03-01", "end": "2023-11-10", "tz": "Europe/Berlin"}
TRADING_DAYS = pd.bdate_range("2023-01-02", periods=200).delete([20, 70, 71])
REGULAR_TIMES = {
    "month ends": pd.date_range("2019-01-31", periods=40, freq="ME"),
    "years": pd.date_range("1650", periods=40, freq="YS"),
    "trading days": TRADING_DAYS,
    "trading hours": TRADING_DAYS.repeat(8) + pd.to_timedelta(np.tile(range(9, 17), 197), "h"),
    "days with offsets": pd.date_range(**BERLIN, freq="B"),
    "hours with offsets": pd.date_range(**BERLIN, freq="h"),
    "local half hours": pd.date_range(**BERLIN, freq="30min").tz_localize(None),
    "local hours": pd.date_range(**BERLIN | {"tz": "America/Denver"}, freq="h").tz_localize(None),
}


@pytest.mark.parametrize("calendar", REGULAR_TIMES)
def test_closures_are_distinguished_from_gaps(read, calendar):
    times = REGULAR_TIMES[calendar]
    values = pd.Series(np.arange(len(times)) / 2, times)
    for series in (read(write_csv(times)), read_series(values), read_series(values[::-1])):
        assert (series.gaps, series.repeated_timestamps) == (0, 0)
        assert_array_equal(series.values[:, 0], values)
    assert read_series(pd.concat([values[:10], values[15:]])).gaps == 1


def test_a_skipped_step_is_counted_and_not_filled(read):
    series = read(write_csv(HOURS.delete([5, 30])))
    assert (series.gaps, series.sizes["time"]) == (2, 70)
    assert "2 gaps in time, the first after 2024-02-11 04:00" in series.notes
    assert read(write_csv([1, 2, 3, 5, 6], "step")).gaps == 1
    assert read(write_csv(HOURS.delete([5, 30])), time_column="none").gaps == 0


def test_isolated_conflicting_duplicate_becomes_missing(read):
    series = read("t,a,b\n1,1,1\n2,2,2\n2,2,2\n3,3,3\n3,3,9\n4,4,4\n")
    assert_array_equal(series.values, [[1, 1], [2, 2], [3, np.nan], [4, 4]])
    assert (series.repeated_timestamps, series.missing_values) == (2, 1)


def test_shuffled_rows_are_sorted():
    values = pd.Series(np.arange(72.0), HOURS).sample(frac=1, random_state=0)
    assert_array_equal(read_series(values).values[:, 0], range(72))


@pytest.mark.parametrize(("step", "zone"), [("D", "Europe/Berlin"), ("h", "Europe/Berlin"), ("h", "+02:00")])
def test_a_read_series_whose_times_were_changed_is_read_at_those_times(step, zone):
    series = read_series(
        pd.Series(np.arange(60.0) % 7, pd.date_range("2024-03-30", periods=60, freq=step, tz=zone))
    )
    later = series.assign_coords(time=series["time"].values + np.timedelta64(365, "D"))
    longer = series.reindex(time=pd.date_range(series["time"].values[0], periods=70, freq=step))
    for changed in later, longer, series.assign_coords(time=np.arange(60)):
        np.testing.assert_array_equal(read_series(changed)["time"], changed["time"])
