"""The files in .snakemake/ through which a run excludes other runs and communicates with its jobs."""

import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any, TypedDict

lazy from filelock import SoftFileLock, Timeout

from dynaprobe.core.errors import DynaprobeError

STATE_DIRECTORY = Path(".snakemake")
LOCK_FILE = STATE_DIRECTORY / "run.lock"
# Holds the id of the latest run. A job has its run's id in RUN_ID_VARIABLE, and exits when the two differ.
RUN_ID_FILE = STATE_DIRECTORY / "run"
RUN_ID_VARIABLE = "DYNAPROBE_RUN"
SNAPSHOT_FILE = STATE_DIRECTORY / "run-settings.json"
ERROR_DIRECTORY = STATE_DIRECTORY / "dynaprobe-errors"
MIN_FREE_BYTES = 20_000_000


class RunSnapshot(TypedDict):
    """What a cluster job needs to read the workflow as its run did, possibly hours later and on another machine."""

    settings: dict[str, Any]
    invocation_directory: str
    model_specs: dict[str, Any]
    code_digests: dict[str, str]


def require_free_space(directory: Path = Path()) -> None:
    if shutil.disk_usage(directory).free < MIN_FREE_BYTES:
        raise DynaprobeError(
            f"The disk that holds {directory.absolute()} is full. Free some space, and run the same command again."
        )


def acquire_run_lock() -> SoftFileLock:
    """Lock the working directory. Unlike Snakemake's lock, this one expires when its process is killed."""
    lock = SoftFileLock(LOCK_FILE.absolute(), thread_local=False)
    try:
        lock.acquire(timeout=0.5)
    except Timeout:
        raise DynaprobeError(
            f"Another run (process {lock.pid}) is using this directory. Wait for it, or use another --directory. "
            f"If it ran on another machine and was killed, delete {lock.lock_file}."
        ) from None
    return lock


def register_new_run() -> None:
    """Make this the latest run, which stops the jobs of earlier ones, and discard their error messages."""
    os.environ[RUN_ID_VARIABLE] = run_id = uuid.uuid4().hex
    RUN_ID_FILE.write_text(run_id)
    shutil.rmtree(ERROR_DIRECTORY, ignore_errors=True)


def get_run_id() -> str | None:
    return os.environ.get(RUN_ID_VARIABLE)


def write_snapshot(snapshot: RunSnapshot) -> None:
    SNAPSHOT_FILE.write_text(json.dumps(snapshot))


def read_snapshot() -> RunSnapshot:
    """Return the snapshot of the run that submitted this job, unless a later run has replaced it."""
    if RUN_ID_FILE.read_text() != get_run_id():
        raise DynaprobeError(
            "A later run is using this directory, so this job of an earlier run is not started."
        )
    return json.loads(SNAPSHOT_FILE.read_text())


def get_error_file(log_file: str) -> Path:
    """Return the file in which the job with this log leaves its error message."""
    return ERROR_DIRECTORY.absolute() / log_file
