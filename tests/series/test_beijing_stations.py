import io
from zipfile import ZipFile

import pytest
import xarray as xr

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.archives import extract_files
from dynaprobe.series.beijing import (
    find_station_file,
    get_station_file_name,
    load_archived_station,
    load_station,
)


def write_nested_zip(path, files):
    with ZipFile(inner := io.BytesIO(), "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    with ZipFile(path, "w") as archive:
        archive.writestr("inner.zip", inner.getvalue())
    return path


def test_nested_archive_members_match_by_base_name(tmp_path):
    archive = write_nested_zip(tmp_path / "a.zip", {"../up/one.csv": "1", "two.txt": "2"})
    assert extract_files(archive, "*.csv") == {"one.csv": b"1"}
    with pytest.raises(DynaprobeError, match=r"no file named three\.csv"):
        extract_files(archive, "three.csv")
    archive.write_bytes(archive.read_bytes()[:40])
    with pytest.raises(DynaprobeError, match="damaged"):
        extract_files(archive, "*.csv")


def test_error_names_missing_or_unknown_station(tmp_path):
    with pytest.raises(DynaprobeError, match='Did you mean "Tiantan"'):
        find_station_file("tiantan", tmp_path)
    with pytest.raises(DynaprobeError, match=r"PRSA_Data_Tiantan.*data_dir"):
        find_station_file("Tiantan", tmp_path)


def test_real_station_from_directory_and_archive(real_data, tmp_path):
    content = (path := find_station_file("Tiantan", real_data)).read_bytes()
    series = load_station(path)
    assert series.shape == (35_064, 11) and (series.split == "test").sum() == 7_012
    archive = write_nested_zip(tmp_path / "a.zip", {f"PRSA/{get_station_file_name('Tiantan')}": content})
    xr.testing.assert_identical(load_archived_station(archive, "Tiantan"), series)
    (tmp_path / "cut.csv").write_bytes(content[: content.index(b"\n", 50_000)])
    with pytest.raises(DynaprobeError, match="truncated"):
        load_station(tmp_path / "cut.csv")
