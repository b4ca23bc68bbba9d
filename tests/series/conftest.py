import os
from pathlib import Path

import pytest

from dynaprobe.series.io.reading import read_series


@pytest.fixture
def read(tmp_path):
    """Return a function that saves text as sales.csv and reads it."""

    def save_and_read(text, file_encoding="utf-8", **options):
        path = tmp_path / "sales.csv"
        path.write_bytes(text.encode(file_encoding))
        return read_series(path, **options)

    return save_and_read


@pytest.fixture
def real_file():
    def find_file(pattern):
        directory = os.environ.get("DYNAPROBE_DATA_DIR")
        matches = sorted(Path(directory).glob(pattern)) if directory else []
        if not matches:
            pytest.skip(f"DYNAPROBE_DATA_DIR names no directory that holds {pattern}")
        return matches[0]

    return find_file
