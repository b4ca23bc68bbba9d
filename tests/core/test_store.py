from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import dynaprobe
from dynaprobe import DynaprobeError
from dynaprobe.core.store import create_result, open_result, write_result

RELEASED_EDIT = Path(__file__).parents[1] / "stored/format-1/edit.nc"


def test_a_failed_write_leaves_only_the_previous_result(tmp_path):
    path = tmp_path / "result.nc"
    write_result(xr.Dataset({"a": 1}), path)
    with pytest.raises(KeyboardInterrupt), create_result(xr.Dataset({"a": 2}), path):
        raise KeyboardInterrupt
    assert open_result(path)["a"] == 1 and list(tmp_path.iterdir()) == [path]


def test_truncated_files_and_unknown_formats_are_rejected_by_name(tmp_path):
    xr.Dataset(attrs={"format_version": 99}).to_netcdf(tmp_path / "newer.nc")
    with pytest.raises(DynaprobeError, match=r"newer\.nc has format_version 99"):
        open_result(tmp_path / "newer.nc")
    (tmp_path / "truncated.nc").write_bytes((tmp_path / "newer.nc").read_bytes()[:100])
    with pytest.raises(DynaprobeError, match=r"truncated\.nc is missing or damaged"):
        open_result(tmp_path / "truncated.nc")


@pytest.mark.parametrize("fill", [b"\0", b"\xff"])
@pytest.mark.parametrize("size", [8, 4096])
def test_a_saved_edit_is_rejected_wherever_it_is_overwritten(tmp_path, fill, size):
    path = tmp_path / "edit.nc"
    dynaprobe.DeployedEdit.load(RELEASED_EDIT).save(path)
    original = path.read_bytes()
    for offset in np.linspace(0, len(original) - size, 40, dtype=int):
        damaged = original[:offset] + fill * size + original[offset + size :]
        if damaged != original:
            path.write_bytes(damaged)
            with pytest.raises(DynaprobeError, match=r"edit\.nc is missing or damaged"):
                dynaprobe.DeployedEdit.load(path)


def test_a_result_that_xarray_extended_or_subset_still_opens(tmp_path):
    path = tmp_path / "result.nc"
    write_result(xr.Dataset({"a": ("row", [1, 2, 3])}), path)
    xr.load_dataset(path).isel(row=[2]).to_netcdf(tmp_path / "subset.nc")
    assert open_result(tmp_path / "subset.nc")["a"].values.tolist() == [3]
    xr.Dataset({"b": ("row", [4, 5, 6])}).to_netcdf(path, mode="a")
    assert open_result(path).to_dataarray().values.tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    "times",
    [["1500-01-01", "1659-03-01"], ["2020-01-01", "3000-01-01T06"], ["2020-01-01T00:00:00.000000001"]],
)
def test_times_of_any_year_and_resolution_are_read_back_as_datetime64(tmp_path, times):
    expected = np.array(times, "datetime64")
    write_result(xr.Dataset(coords={"time": expected}), tmp_path / "result.nc")
    actual = open_result(tmp_path / "result.nc")["time"].values
    assert actual.dtype.kind == "M" and (actual == expected).all()
