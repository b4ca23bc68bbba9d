"""The identifiers and the time account for every row and column, or the error names the option that settles it."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from dynaprobe import DynaprobeError, read_series

DAYS = pd.date_range("2023-01-01", periods=60)
HOURS = pd.date_range("2023-01-01", periods=360, freq="h")
HALF_HOURS = pd.date_range("2023-01-01", periods=360, freq="30min")
MONTHS = pd.date_range("2000-01-01", periods=360, freq="MS")
VALUES = (50 + np.random.default_rng(0).normal(size=360).cumsum()).round(2)
LABEL_INDICES = np.random.default_rng(1).integers(3, size=360)


def write_csv(**columns):
    return pd.DataFrame(columns).to_csv(index=False)


def build_long_table(first, second):
    keys = pd.MultiIndex.from_product([[1, 2, 3], [10, 20], DAYS], names=[first, second, "date"])
    return keys.to_frame(index=False).assign(sales=VALUES)


def assert_one_series(series, times):
    assert_array_equal(series.time, times)
    assert_array_equal(series.values, VALUES[: len(times), None])


@pytest.mark.parametrize(
    "table",
    [
        build_long_table("a", "b"),
        build_long_table("Store", "Dept").sort_values("date", kind="stable"),
        build_long_table("item_id", "store_id").rename(columns={"sales": "target"}),
        build_long_table("a", "b").sort_values("date", kind="stable").set_index(["a", "b", "date"]),
        build_long_table("a", "b")
        .assign(date=np.tile(range(60), 6))
        .set_index(["a", "b", "date"])
        .rename_axis([None] * 3),
    ],
    ids=[
        "grouped",
        "entity names",
        "beside a conventional identifier",
        "MultiIndex",
        "unnamed integer MultiIndex",
    ],
)
def test_integer_identifiers(table):
    series = read_series(table)
    assert list(series.channel) == ["1/10", "1/20", "2/10", "2/20", "3/10", "3/20"]
    assert_array_equal(series.values.T.ravel(), VALUES)


def test_interleaved_integers_without_an_entity_name_are_listed_as_candidates(read):
    text = build_long_table("a", "b").sort_values("date", kind="stable").to_csv(index=False)
    with pytest.raises(DynaprobeError, match=r'lines 2 and 3\. The columns "[ab]", "[ab]".*"id_column"'):
        read(text)
    assert_array_equal(read(text, id_column=["a", "b"]).values.T.ravel(), VALUES)
    with pytest.raises(DynaprobeError, match='columns "b"'):
        read(text, id_column="a")


def test_short_series_is_not_merged_into_a_long_one(read):
    series = read(write_csv(k=[7] * 60 + [9] * 3, date=[*DAYS, *DAYS[-3:]], v=VALUES[:63]))
    assert_array_equal(series.sel(channel="7"), VALUES[:60])
    assert_array_equal(series.sel(channel="9")[-3:], VALUES[60:63])


def test_sensors_whose_times_form_one_regular_grid(read):
    times = np.concatenate([HOURS[offset::3] for offset in range(3)])
    series = read(write_csv(time=times, what=np.repeat(["t", "p", "h"], 120), v=VALUES))
    assert_array_equal(series.values.T.ravel(), VALUES)


@pytest.mark.parametrize(
    "columns",
    [
        {"time": HOURS, "k": ["t", "p", "h"] * 120, "v": VALUES},
        {"time": HOURS, "k": [1, 2, 3] * 120, "v": VALUES + np.tile([0, 900, 50], 120)},
        {"time": HOURS, "k": np.array(list("abc"))[LABEL_INDICES], "v": VALUES + 500 * LABEL_INDICES},
        {"time": HOURS, "store": np.repeat([1, 2], 180), "v": VALUES},
        {"v": VALUES, "k": np.array(list("abc"))[LABEL_INDICES]},
        {"v": VALUES, "k": np.repeat([1, 2, 3], 120), "cycle": np.tile(range(120), 3)},
    ],
    ids=[
        "alternating",
        "alternating integers",
        "level jumps",
        "disjoint times",
        "no time",
        "counter restarts",
    ],
)
def test_possible_identifier_without_repeated_times_asks_for_id_column(read, columns):
    with pytest.raises(DynaprobeError, match=f'"{list(columns)[1]}" could name several series.*"id_column"'):
        read(write_csv(**columns))
    assert_array_equal(read(write_csv(**columns), id_column="none").sel(channel="v"), columns["v"])


@pytest.mark.parametrize(
    "labels", [np.array(["sun", "rain", "fog"])[LABEL_INDICES], ["final"] * 300 + ["provisional"] * 60]
)
def test_descriptive_label_does_not_split_a_series(read, labels):
    assert_one_series(read(write_csv(time=HOURS, k=labels, v=VALUES)), HOURS)


@pytest.mark.parametrize("time_format", ["%H.%M", "%H.%M.%S", "%H:00 - %H:59", "%I %p"])
def test_time_of_day_in_its_own_column(read, time_format):
    assert_one_series(read(write_csv(Date=HOURS.date, Time=HOURS.strftime(time_format), v=VALUES)), HOURS)


@pytest.mark.parametrize(
    ("times", "labels"),
    [
        (HOURS, HOURS.hour + 1),
        (HOURS, HOURS.hour * 100),
        (HOURS, HOURS.strftime("H%H")),
        (HALF_HOURS, HALF_HOURS.hour * 2 + HALF_HOURS.minute // 30 + 1),
    ],
    ids=["hour ending", "HHMM", "numbered text", "settlement period"],
)
def test_period_of_a_day_is_not_taken_for_an_identifier(read, times, labels):
    text = write_csv(Date=times.date, k=labels, v=VALUES)
    with pytest.raises(DynaprobeError, match=r'"k".*"time_column"'):
        read(text)
    assert_one_series(read(text, time_column=["Date", "k"]), times)


def test_explicit_time_column_is_never_ignored(read):
    with pytest.raises(DynaprobeError, match='"k" is named in "time_column"'):
        read(write_csv(time=HOURS, k=range(360), v=VALUES), time_column=["time", "k"])
    assert_one_series(
        read(write_csv(J=MONTHS.year, M=MONTHS.month, v=VALUES), time_column=["J", "M"]), MONTHS
    )


@pytest.mark.parametrize(
    ("times", "codes"),
    [
        (MONTHS, MONTHS.strftime("M%m")),
        (MONTHS, MONTHS.month),
        (MONTHS[::3], "Q0" + MONTHS[::3].quarter.astype(str)),
        (MONTHS[::6], ["S01", "S02"] * 30),
    ],
)
def test_year_with_a_period_code(read, times, codes):
    assert_one_series(read(write_csv(year=times.year, period=codes, v=VALUES[: len(times)])), times)


def test_annual_averages_are_left_out(read):
    text = write_csv(year=MONTHS.year, period=MONTHS.strftime("M%m"), v=VALUES) + "2000,M13,1\n2001,M13,1\n"
    assert_one_series(series := read(text), MONTHS)
    assert "2 rows of annual averages" in series.notes


@pytest.mark.parametrize("name", ["week", "date", "YW"])
def test_year_and_week_in_one_number(read, name):
    weeks = pd.date_range("2019-12-30", periods=120, freq="7D")
    assert_one_series(read(write_csv(**{name: weeks.strftime("%G%V"), "v": VALUES[:120]})), weeks)


def test_epidemiological_week_53(read):
    """The CDC's calendar, whose weeks start on Sunday, has a week 53 in 2014, and the ISO calendar has none."""
    series = read(write_csv(epiweek=[201452, 201453, 201501], v=VALUES[:3]))
    assert_one_series(series, pd.to_datetime(["2014-12-21", "2014-12-28", "2015-01-04"]))


@pytest.mark.parametrize(
    ("policy", "expected"),
    [("sum", [3, 7]), ("mean", [1.5, 3.5]), ("first", [1, 3]), ("last", [2, 4]), ("missing", [np.nan] * 2)],
)
def test_conflicting_rows_need_a_policy(read, policy, expected):
    text = write_csv(date=[*DAYS[:2].repeat(2), *DAYS[2:]], v=range(1, 63))
    with pytest.raises(DynaprobeError, match='"duplicates"'):
        read(text)
    assert_array_equal(read(text, duplicates=policy).values[:, 0], [*expected, *range(5, 63)])


def test_empty_row_in_the_skipped_daylight_saving_hour(read):
    times = pd.date_range("2021-03-27", "2021-11-01", freq="h", tz="Europe/Berlin").tz_localize(None)
    series = read(write_csv(time=times, v=range(len(times))) + "2021-03-28 02:00:00,\n")
    assert_array_equal(series.values[:, 0], range(len(times)))
    assert series.gaps == 0


def test_intermittent_sales_keep_their_dates():
    table = build_long_table("store", "item").sample(frac=0.35, random_state=0).sort_index()
    expected = table.pivot(index="date", columns=["store", "item"], values="sales")
    assert_array_equal(read_series(table).values, expected)


@pytest.mark.parametrize("code", [-200, -99, -1, 999.9, 9999, 1e20])
def test_recurring_outlying_code_is_missing(code):
    values = np.where(np.arange(360) % 50 == 3, code, VALUES)
    assert_array_equal(read_series(values).values[:, 0], np.where(values == code, np.nan, values))
    assert_array_equal(read_series(values, valid_values=[code]).values[:, 0], values)


@pytest.mark.parametrize(
    "values",
    [
        np.where(LABEL_INDICES, VALUES, 0),
        LABEL_INDICES - 1,
        np.arange(360) % 14 - 5,
        np.where(LABEL_INDICES, VALUES, 5000),
    ],
    ids=["zeros", "signal", "temperatures", "bulk orders"],
)
def test_recurring_extremes_that_are_data(values):
    assert_array_equal(read_series(values).values[:, 0], values)


@pytest.mark.parametrize(
    ("code", "data"), [(-1, np.arange(360) % 10), (99.99, VALUES / 10), (-200, np.arange(360) * 5 - 8)]
)
def test_doubtful_code_asks(code, data):
    with pytest.raises(DynaprobeError, match=rf'{code} in 120 rows.*"missing".*"valid_values"'):
        read_series(np.where(np.arange(360) % 3, data, code))


@pytest.mark.parametrize("data", [LABEL_INDICES, np.arange(360) * 500])
def test_negative_code_among_flags_or_widely_spaced_values(data):
    is_data = np.arange(360) % 7 > 0
    assert_array_equal(
        read_series(np.where(is_data, data, -200)).values[:, 0], np.where(is_data, data, np.nan)
    )


def test_explicit_time_column_prevents_reshaping(read):
    text = "t,2024-01-01,2024-01-02,2024-01-03\n1,1,2,3\n2,4,5,6\n"
    assert_array_equal(read(text, time_column="t").values, [[1, 2, 3], [4, 5, 6]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",A\n195001,1\n195002,2\n195003,3\n\nAnnual\n,A\n1950,2\n1951,3\n", "second table starts at line 6"),
        ('date,n,v\n2020-01-01,"a\nb",1\n2020-01-02,c,2\n2020-01-03,c,x\n2020-01-04,c,3\n', '"v", line 5'),
        ("title\n\na,b\n" + "1,2\n" * 300 + "1,2,3,4\n", "line 304 has 4 cells"),
        (
            "Year," + ",".join(MONTHS[:12].strftime("%b")) + "\n2000" + ",1" * 12 + "\n2001,1,x" + ",1" * 10,
            '"Feb", line 3',
        ),
        ('{"target": [1, 2, 3]}\n{"target": [4, 5, 6]}\n', "looks like JSON"),
        ("# comment\n@relation x\n@data\n1,2,3\n4,5,6\n", "looks like a Monash"),
        ("name,x1,x2,x3,x4\na,1,2,3,4\nb,5,6,7,8\n", "each row may be a series"),
    ],
    ids=[
        "second table",
        "quoted line break",
        "extra cells",
        "month column",
        "JSON",
        "ARFF",
        "few numbered columns",
    ],
)
def test_errors_name_the_cause_and_its_location_in_the_file(read, text, message):
    with pytest.raises(DynaprobeError, match=message):
        read(text)
