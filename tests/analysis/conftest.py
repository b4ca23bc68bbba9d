import pytest
import xarray as xr


@pytest.fixture
def round_trip(tmp_path):
    """Pass a result through netCDF, checking that it survives and that every variable is described."""

    def write_and_read(result):
        result.to_netcdf(tmp_path / "result.nc")
        loaded = xr.load_dataset(tmp_path / "result.nc")
        xr.testing.assert_equal(loaded, result)
        assert all(variable.attrs["long_name"] for variable in loaded.data_vars.values())
        return loaded

    return write_and_read
