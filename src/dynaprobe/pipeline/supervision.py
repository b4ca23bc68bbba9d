"""Runs the body of a job: reports a failure without a traceback, and exits when a later run has started."""

import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.pipeline.run_state import RUN_ID_FILE, get_error_file, get_run_id
lazy from dynaprobe.core.progress import enable_line_progress

POLL_SECONDS = 0.5
# Called before a job exits, which it does without running `atexit` handlers.
EXIT_HOOKS: list[Callable[[], None]] = []


@contextmanager
def supervise_job(title: str, log_file: str, thread_count: int) -> Iterator[None]:
    """Run the block as the job `title`, write its log, and exit the process."""
    start_time, log_path = time.monotonic(), Path(log_file).absolute()
    error_file, run_id = get_error_file(log_file), get_run_id()
    if run_id and error_file.is_file():
        # This is a retry, and more memory or time fixes no failure that has an error message.
        _exit_process(1)
    # Libraries log their progress at this level. The process belongs to the job, so no caller is affected.
    logging.disable(logging.INFO)
    enable_line_progress(title)
    if run_id:
        threading.Thread(
            target=_exit_when_superseded, args=(run_id, RUN_ID_FILE.absolute()), daemon=True
        ).start()
    try:
        yield
    except (Exception, SystemExit) as error:
        message = f"{title} failed with {type(error).__name__}: {error}. Its traceback is in {log_file}."
        message = str(error) if isinstance(error, DynaprobeError) else message
        # Other jobs may continue for hours before the run's last lines repeat this message.
        print(f"Failed: {title}: {message}", file=sys.stderr)
        with suppress(OSError):
            if not _is_out_of_memory(error):
                error_file.parent.mkdir(parents=True, exist_ok=True)
                error_file.write_text(message)
            log_path.write_text(traceback.format_exc())
        _exit_process(1)
    with suppress(OSError):
        log_path.write_text(
            f"{title}: done in {time.monotonic() - start_time:.1f} s on {thread_count} threads\n"
        )
    _exit_process(0)


def _is_out_of_memory(error: BaseException) -> bool:
    """Where a cluster limits a job's address space, an allocation fails instead of the process being killed."""
    return isinstance(error, MemoryError) or "can't allocate memory" in str(error)


def _exit_when_superseded(run_id: str, run_id_file: Path) -> None:
    """The jobs of a killed run keep running, and must not overwrite the results of the next run."""
    while True:
        with suppress(OSError):
            if run_id_file.read_text() != run_id:
                os._exit(1)
        time.sleep(POLL_SECONDS)


def _exit_process(status: int) -> NoReturn:
    for hook in EXIT_HOOKS:
        hook()
    sys.stdout.flush()
    sys.stderr.flush()
    # Every file is closed, and unloading torch would take most of a second.
    os._exit(status)
