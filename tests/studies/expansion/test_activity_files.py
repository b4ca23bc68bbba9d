import threading
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from zipfile import ZipFile

import pytest

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series import activity

TRIALS = {
    "d1p01M": b"0,.1,1,0,1,-63,2,924,1\n.5,.2,1,0,4,-60,3,921,3\n",
    "d2p01F": b"0,.3,1,0,2,-55,1,922,4\n",
}


@pytest.fixture(autouse=True)
def two_trials(monkeypatch):
    monkeypatch.setattr(activity, "DIGEST", activity.compute_digest(TRIALS))
    monkeypatch.setattr(activity, "TRIAL_COUNT", 2)


@pytest.fixture
def serve_archive(tmp_path, monkeypatch):
    """Zips the files, and returns a download spec for the archive on a local test server."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def serve_files(files):
            with ZipFile(tmp_path / "served.zip", "w") as archive:
                for name, content in (files | {"README.txt": b"about"}).items():
                    archive.writestr(f"Datasets/S1_Dataset/{name}", content)
            return replace(activity.ARCHIVE, url=f"http://127.0.0.1:{server.server_port}/served.zip")

        yield serve_files
        server.shutdown()


def test_download_with_crlf_line_endings_is_read(serve_archive, tmp_path):
    source = serve_archive({name: lines.replace(b"\n", b"\r\n") for name, lines in TRIALS.items()})
    activity.download_archive(target := tmp_path / "new" / "activity.zip", source)
    readings = activity.read_trials(activity.load_archive_trials(target))
    assert readings["value"].sel(column="activity").values.tolist() == [1, 3, 4]
    assert (readings["room"].values.tolist(), readings["female"].values.tolist()) == (
        [1, 1, 2],
        [False, False, True],
    )


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (TRIALS | {"d2p01F": b"0,.3,1,0,2,-55,1,922,3\n"}, "cut or edited"),
        ({"d1p01M": b"1"}, "1 of the 2 trials"),
    ],
)
def test_modified_archive_is_rejected_and_deleted(serve_archive, tmp_path, files, message):
    with pytest.raises(DynaprobeError, match=message):
        activity.download_archive(tmp_path / "new" / "activity.zip", serve_archive(files))
    assert not list((tmp_path / "new").iterdir())


def test_directory_without_trials_raises_with_download_instructions(tmp_path):
    with pytest.raises(DynaprobeError, match=r"0 of the 2 trials.*Unpack S1_Dataset"):
        activity.load_directory_trials(tmp_path)
