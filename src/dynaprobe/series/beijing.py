"""The Beijing air-quality stations. The workflow's plan imports this module, so the reader is imported on use."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.series.archives import extract_files
from dynaprobe.series.datasets import Download

if TYPE_CHECKING:
    import xarray as xr

STATIONS = (
    *("Aotizhongxin", "Changping", "Dingling", "Dongsi", "Guanyuan", "Gucheng"),
    *("Huairou", "Nongzhanguan", "Shunyi", "Tiantan", "Wanliu", "Wanshouxigong"),
)
ARCHIVE = Download(
    name="Beijing",
    file_name="beijing/PRSA_Data_*.csv",
    url="https://archive.ics.uci.edu/static/public/501/beijing+multi+site+air+quality+data.zip",
    sha256="b04da438b2f331ac0ffd45aebdfec0d20d2367feb5f6948c4b1f7ce1191e33c4",
)
CREDIT = "Chen 2017 (UCI 501), CC BY 4.0"
HOUR_COUNT = 35_064


def get_station_file_name(station: str) -> str:
    if station not in STATIONS:
        raise build_unknown_name_error("Beijing station", station, STATIONS)
    return f"PRSA_Data_{station}_20130301-20170228.csv"


def find_station_file(station: str, data_dir: str | Path) -> Path:
    if not (path := Path(data_dir, "beijing", get_station_file_name(station))).is_file():
        raise DynaprobeError(
            f"The station {station} needs {path}, which does not exist. Unpack it from {ARCHIVE.url}, "
            'or unset "data_dir" to download it.'
        )
    return path


def load_station(path: str | Path) -> "xr.DataArray":
    """Return a station's file as (time, channel), with the coordinate `split`."""
    from dynaprobe.series.fetching import load_dataset

    series = load_dataset(path)
    if series.sizes["time"] != HOUR_COUNT:
        raise DynaprobeError(
            f"{path} covers {series.sizes['time']:,} hours, and the published file {HOUR_COUNT:,}. It was truncated "
            f"or edited. Unpack it again from {ARCHIVE.url}."
        )
    return series.assign_attrs(credit=CREDIT)


def load_archived_station(archive: Path, station: str) -> "xr.DataArray":
    with TemporaryDirectory() as directory:
        path = Path(directory, name := get_station_file_name(station))
        path.write_bytes(extract_files(archive, name)[name])
        return load_station(path)
