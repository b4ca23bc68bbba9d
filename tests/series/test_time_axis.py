"""The reader keeps the source's local times beside the evenly spaced ones."""

import numpy as np
import pandas as pd
import pytest

from dynaprobe import read_series
from dynaprobe.series.time_axis import TimeAxis

AUTUMN = pd.date_range("2024-10-20", "2024-10-29", freq="h", tz="Europe/Berlin")
SPRING = pd.date_range("2024-03-25", "2024-04-03", freq="h", tz="Europe/London")
DAYS = pd.date_range("2024-03-01", periods=60, freq="D", tz="America/New_York")


def build_table(times):
    return pd.DataFrame({"time": times, "load": np.sin(np.arange(len(times)))})


@pytest.mark.parametrize(
    "times",
    [AUTUMN, SPRING, DAYS, AUTUMN.tz_convert("UTC"), AUTUMN.tz_localize(None), AUTUMN.astype(str)],
    ids=["autumn", "spring", "days", "UTC", "no zone", "offsets"],
)
def test_source_times_survive_repeated_reading(times, tmp_path):
    series = read_series(build_table(times))
    series.to_netcdf(tmp_path / "read.nc")
    for source in (series, read_series(series), read_series(tmp_path / "read.nc")):
        assert list(map(str, TimeAxis.from_xarray(source).to_source_index())) == list(map(str, times))
        assert len(set(np.diff(source["time"]))) == 1


def test_long_tables_and_given_formats_keep_the_clock():
    stacked = pd.concat([build_table(AUTUMN).assign(id=name) for name in "ab"])[::-1]
    time_format = "%d.%m.%Y %H:%M %z"
    for series in (
        read_series(stacked),
        read_series(build_table(AUTUMN.strftime(time_format)), time_format=time_format),
    ):
        np.testing.assert_array_equal(series["clock"], AUTUMN.tz_localize(None))


@pytest.mark.parametrize(
    ("times", "known_count"),
    [
        (AUTUMN, 100),
        (SPRING, 100),
        (DAYS, 5),
        (pd.date_range("2024-03-30", "2024-10-28", freq="h", tz="Europe/Berlin").tz_localize(None), 100),
    ],
)
def test_extension_follows_daylight_saving(times, known_count):
    first, complete = (
        TimeAxis.from_xarray(read_series(build_table(source))) for source in (times[:known_count], times)
    )
    extended = first.extend(complete.values[known_count:])
    assert list(map(str, extended.to_source_index())) == list(map(str, times))
    np.testing.assert_array_equal(extended.clock, times.tz_localize(None))
