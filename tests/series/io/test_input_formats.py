import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.reading import read_series

DAYS = pd.date_range("2024-01-01", periods=12, name="ds")
WIDE = pd.DataFrame({"north": np.arange(12.0), "007": np.arange(12.0) ** 2}, DAYS)
LONG = WIDE.melt(ignore_index=False, var_name="unique_id", value_name="y").reset_index()
ARRAY = xr.DataArray(WIDE.values, {"time": DAYS.values, "channel": list(WIDE.columns)}, name="sales")

SOURCES = {
    "wide": WIDE,
    "periods": WIDE.to_period(),
    "date objects": WIDE.set_axis(DAYS.date),
    "nullable": WIDE.astype("Int64"),
    "long": LONG,
    "long, newest first": LONG[::-1],
    "long, by time": LONG.sort_values("ds", kind="stable"),
    "long, with a covariate": LONG.assign(price=2.5),
    "long, other names": LONG.set_axis(["timestamp", "item_id", "target"], axis=1),
    "long, unknown names": LONG.set_axis(["day", "shop", "sold"], axis=1).assign(unit="kg"),
    "long, in the index": LONG.set_index(["unique_id", "ds"])["y"],
    "array": ARRAY,
    "array, time last": ARRAY.T,
    "data set": WIDE.to_xarray(),
}


def assert_is_wide(series):
    assert_array_equal(series.values, WIDE.values, strict=True)
    assert_array_equal(series.time, DAYS)
    assert list(series.channel) == ["north", "007"]


@pytest.mark.parametrize("form", SOURCES)
def test_every_form_in_memory_and_on_disk(form, tmp_path, read):
    data = SOURCES[form]
    assert_is_wide(read_series(data))
    if isinstance(data, pd.DataFrame | pd.Series):
        pd.DataFrame(data).to_parquet(path := tmp_path / "sales.parquet")
        assert_is_wide(read(data.to_csv()))
    else:
        data.to_netcdf(path := tmp_path / "sales.nc")
    assert_is_wide(read_series(path))


def test_the_result_can_be_saved_and_read_again(tmp_path):
    series = read_series(WIDE.drop(DAYS[3]).assign(site="x"))
    series.to_netcdf(tmp_path / "series.nc")
    xr.testing.assert_identical(xr.load_dataarray(tmp_path / "series.nc"), series)
    xr.testing.assert_equal(read_series(tmp_path / "series.nc"), series)


def test_arrays_are_copied_and_masks_preserved():
    values = np.array([1.0, -1.0, 3.0])
    assert_array_equal(read_series(values, missing=[-1]).values, [[1], [np.nan], [3]])
    assert values[1] == -1
    assert_array_equal(read_series(np.ma.masked_less(values, 0)).values, [[1], [np.nan], [3]])
    assert_array_equal(read_series([[0, 5], [1, 6], [2, 7]]).values, [[0, 5], [1, 6], [2, 7]])


def test_a_late_start_is_not_missing_but_an_absent_row_is():
    series = read_series(LONG.drop([0, 1, 5]))
    assert_array_equal(np.flatnonzero(np.isnan(series.values[:, 0])), [0, 1, 5])
    assert series.missing_values == 1


def test_series_on_different_clocks_are_not_interleaved():
    shifted = LONG.assign(ds=LONG.ds + pd.to_timedelta((LONG.unique_id == "007") * 5, "h"))
    series = read_series(shifted)
    assert_array_equal(series.values, WIDE.values)
    assert "do not share a clock" in series.notes


def test_long_form_with_step_numbers_or_no_time(read):
    steps = LONG.assign(ds=LONG.ds.dt.day)[["unique_id", "ds", "y"]]
    assert_array_equal(read(steps.to_csv(index=False)).values, WIDE.values)
    assert_array_equal(read(steps.drop(columns="ds").to_csv(index=False)).values, WIDE.values)


def test_whitespace_in_identifiers_is_normalized():
    names = ["a\xa0b", *["a b"] * 11, *["c"] * 12]
    assert list(read_series(LONG.assign(unique_id=names)).channel) == ["a b", "c"]


def test_integer_column_identifies_series():
    stacked = pd.DataFrame({"date": LONG.ds, "store": np.repeat([1, 2], 12), "sold": LONG.y, "price": 3})
    xr.testing.assert_identical(read_series(stacked), read_series(stacked, id_column="store"))
    assert list(read_series(stacked, id_column="store").channel) == ["1/sold", "1/price", "2/sold", "2/price"]
    assert_array_equal(read_series(stacked, id_column="store", columns="sold").values, WIDE.values)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("x.parquet", "cannot be read"),
        ("x.nc", "cannot be read"),
        ("x.xlsx", "cannot be read"),
        ("x.yaml", "not supported"),
    ],
)
def test_damaged_and_unsupported_files(tmp_path, name, message):
    with pytest.raises(DynaprobeError, match="does not exist"):
        read_series(tmp_path / name)
    (tmp_path / name).write_text("not that")
    with pytest.raises(DynaprobeError, match=f"{name}.*{message}"):
        read_series(tmp_path / name)


@pytest.mark.parametrize("data", [np.zeros((2, 2, 2)), None, [[1, 2], [3]]])
def test_other_objects_are_refused(data):
    with pytest.raises(DynaprobeError, match=r"shape \(time,\)"):
        read_series(data)


def test_the_limit_holds_for_a_netcdf_file_that_is_small_on_disk(tmp_path):
    import netCDF4

    with netCDF4.Dataset(tmp_path / "big.nc", "w") as file:
        file.createDimension("time", 10**9)
        file.createVariable("y", "f8", ("time",), chunksizes=[1000])
    with pytest.raises(DynaprobeError, match="250 million"):
        read_series(tmp_path / "big.nc")


def test_beijing_time_is_assembled_from_four_columns(real_file):
    series = read_series(real_file("beijing/*.csv"))
    assert_array_equal(series.time, pd.date_range("2013-03-01", "2017-02-28 23:00", freq="h"))
    assert (series.sizes["channel"], series.left_out) == (11, "wd, station, No")
