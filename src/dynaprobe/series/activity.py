"""The older-activity data set, from a worn RFID sensor. The workflow's plan imports it, so its imports are light."""

import hashlib
import io
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.archives import extract_files
from dynaprobe.series.datasets import Download

if TYPE_CHECKING:
    import xarray as xr

ARCHIVE = Download(
    name="Older activity",
    file_name="older-activity/S?_Dataset/d*",
    url="https://archive.ics.uci.edu/static/public/427/"
    "activity+recognition+with+healthy+older+people+using+a+batteryless+wearable+sensor.zip",
    sha256=None,
)
# The archive has no published checksum, so this is `compute_digest` of its trials.
DIGEST = "a42158993f8102af9bfce38c6e8199b5e2e4cc381dc989a201864e231409288d"
CREDIT = "recorded and labelled by Shinmoto Torres, Visvanathan and Ranasinghe 2016 (UCI 427), CC BY 4.0"
TRIAL_PATTERN, TRIAL_COUNT = "d[12]p[0-9][0-9][MF]", 87
COLUMNS = ("seconds", "frontal", "vertical", "lateral", "antenna", "signal", "phase", "frequency", "activity")
ACTIVITIES = ("on bed", "on chair", "lying", "walking")


def compute_digest(trials: Mapping[str, bytes]) -> str:
    """Return the SHA-256 of the files' names and contents, independent of line endings."""
    records = (name.encode() + b" ".join(trials[name].split()) for name in sorted(trials))
    return hashlib.sha256(b"".join(records)).hexdigest()


def load_directory_trials(data_dir: str | Path) -> dict[str, bytes]:
    directory = Path(data_dir, "older-activity")
    try:
        trials = {path.name: path.read_bytes() for path in directory.glob(f"S[12]_Dataset/{TRIAL_PATTERN}")}
    except OSError as error:
        raise DynaprobeError(
            f"Cannot read {error.filename}: {error.strerror}. Check its permissions."
        ) from None
    return _validate_trials(trials, directory, 'or unset "data_dir" to download them')


def load_archive_trials(archive: Path) -> dict[str, bytes]:
    return _validate_trials(
        extract_files(archive, TRIAL_PATTERN), "The archive", 'and name its parent in "data_dir"'
    )


def download_archive(target: Path, source: Download = ARCHIVE) -> None:
    """Download the archive. It appears at `target` only if it holds the published trials."""
    from dynaprobe.core.store import replace_atomically
    from dynaprobe.series.fetching import download

    with replace_atomically(target) as partial_path:
        download(source, partial_path)
        load_archive_trials(partial_path)


def read_trials(trials: Mapping[str, bytes]) -> "xr.Dataset":
    """Return the readings of all trials, concatenated along `sample`."""
    import numpy as np

    from dynaprobe.core.store import build_dataset

    names = sorted(trials)
    tables = [np.loadtxt(io.BytesIO(trials[name]), delimiter=",", ndmin=2) for name in names]
    trial = np.repeat(np.arange(len(names)), list(map(len, tables)))
    labels = {
        "trial": ("sample", trial, "number of the trial"),
        "room": ("sample", np.array([int(name[1]) for name in names])[trial], "room, 1 or 2"),
        "female": (
            "sample",
            np.array([name.endswith("F") for name in names])[trial],
            "whether the person is a woman",
        ),
    }
    readings = {"value": (("sample", "column"), np.concatenate(tables), "reading")}
    return build_dataset(readings, labels | {"column": list(COLUMNS)}, {"credit": CREDIT})


def _validate_trials(trials: dict[str, bytes], location: object, remedy: str) -> dict[str, bytes]:
    if compute_digest(trials) == DIGEST:
        return trials
    problem = (
        f"{len(trials)} of the {TRIAL_COUNT} trials"
        if len(trials) != TRIAL_COUNT
        else "trials that were cut or edited"
    )
    raise DynaprobeError(
        f"{location} holds {problem} of the older-activity data. Unpack S1_Dataset and S2_Dataset from {ARCHIVE.url} "
        f"into a directory older-activity, {remedy}."
    )
