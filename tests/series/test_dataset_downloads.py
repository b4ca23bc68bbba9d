import hashlib
import subprocess
import sys
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.datasets import DATASETS
from dynaprobe.series.fetching import download, load_dataset, verify_file
from dynaprobe.series.splits import compute_split_ends

BODY = b"t,y\n1,2\n"
TINY = replace(DATASETS["Electricity"], url="http://127.0.0.1/", sha256=hashlib.sha256(BODY).hexdigest())


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/hung-up":
            return
        self.send_response(404 if self.path == "/gone" else 200)
        self.send_header("Content-Length", str(len(BODY)))
        self.end_headers()
        self.wfile.write({"/cut": BODY[:3], "/other": BODY.upper()}.get(self.path, BODY))

    def log_message(self, *_):
        pass


@pytest.fixture
def serve_dataset(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield lambda path: replace(TINY, url=f"http://127.0.0.1:{server.server_port}/{path}")
        server.shutdown()


def test_download(serve_dataset, tmp_path):
    download(serve_dataset("whole"), target := tmp_path / "new" / "electricity.csv")
    assert target.read_bytes() == BODY


@pytest.mark.parametrize(
    ("path", "cause"),
    [("cut", "cut short"), ("other", "checksum"), ("gone", "404"), ("hung-up", "connection")],
)
def test_a_failed_download_leaves_nothing_and_offers_data_dir(serve_dataset, tmp_path, path, cause):
    with pytest.raises(DynaprobeError, match=f"{cause}.*data_dir"):
        download(serve_dataset(path), tmp_path / "electricity.csv")
    assert not list(tmp_path.iterdir())


def test_verify_file(tmp_path):
    (tmp_path / "subset.csv").write_bytes(BODY[:-1])
    with pytest.raises(DynaprobeError, match=r'subset\.csv.*path in "datasets"'):
        verify_file(TINY, tmp_path / "electricity.csv")
    with pytest.raises(DynaprobeError, match="checksum"):
        verify_file(TINY, tmp_path / "subset.csv")
    (tmp_path / "electricity.csv").write_bytes(BODY)
    verify_file(TINY, tmp_path / "electricity.csv")


def test_the_list_of_data_sets_imports_nothing_heavy():
    code = "import sys, dynaprobe.series.datasets; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "xarray", "pooch"} & set(modules)


@pytest.mark.parametrize("name", ["Electricity", "Weather"])
def test_default_splits_round_as_the_published_ones(name):
    rows = DATASETS[name].split_rows
    assert compute_split_ends(rows[-1]) == rows


def test_published_splits_count_repeated_rows(tmp_path, monkeypatch):
    monkeypatch.setitem(DATASETS, "Tiny", replace(TINY, split_rows=(3, 4, 5), missing=(-1,)))
    (tmp_path / "tiny.csv").write_text("t,y\n1,5\n1,5\n2,6\n3,-1\n4,8\n5,9\n")
    series = load_dataset(tmp_path / "tiny.csv", "Tiny")
    assert list(series.split) == ["train", "train", "validation", "test", "unused"]
    assert np.isnan(series.values[2, 0])


def test_the_real_weather_file(real_file):
    verify_file(DATASETS["Weather"], path := real_file("weather.csv"))
    series = load_dataset(path, "Weather")
    assert series.shape == (52_695, 21)
    assert (series.gaps, series.repeated_timestamps, series.missing_values) == (1, 1, 81)
    assert (series.split == "test").sum() == 52_696 - 42_157
