"""Detects that a job ran code that was edited after its run had been planned."""

import sys
import time
from pathlib import Path

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.pipeline import run_state
lazy from dynaprobe.pipeline.fingerprints import compute_file_digest

# By source file, a time at which it had been imported. A fork inherits the entries of its server.
_import_times: dict[str, float] = {}


def record_imports() -> None:
    for name, module in list(sys.modules.items()):
        if name.startswith(("dynaprobe.", "__main__")) and (file := vars(module).get("__file__")):
            _import_times.setdefault(file, time.time())


def reject_edited_code() -> None:
    """Raise a DynaprobeError if this process imported other code than its outputs' digests describe."""
    if not run_state.get_run_id():
        return
    record_imports()
    start_time = run_state.RUN_ID_FILE.stat().st_mtime
    for name, import_time in _import_times.items():
        if (file := Path(name)).is_file() and start_time <= file.stat().st_ctime <= import_time:
            planned_digest = run_state.read_snapshot()["code_digests"].get(str(file.resolve()))
            if planned_digest and planned_digest != compute_file_digest(file):
                raise DynaprobeError(
                    f"{file} was edited after this run had started. Run the same command again."
                )
