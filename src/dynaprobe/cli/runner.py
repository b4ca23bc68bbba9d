"""Runs the workflow with Snakemake's messages in a log file, and only progress and errors on the terminal."""

import json
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import typer

from dynaprobe.cli.terminal import StatusLine
from dynaprobe.cli.workflow import build_snakemake_command
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.pipeline.events import ENABLE_VARIABLE, split_event
from dynaprobe.pipeline.launch import PRELOAD_VARIABLE
from dynaprobe.pipeline.run_state import require_free_space

LOG_FILE = Path("logs/audit.log")
INTERRUPTED_STATUS = 130
LOG_TAIL_LINES = 12
# The progress line of a long job, or the progress bar of a download.
JOB_PROGRESS = re.compile(r"\d%(, .* left$|\|)")


class WorkflowError(DynaprobeError):
    """A run failed. `outputs` has the first output of each failed job, and is empty if no job was started."""

    def __init__(self, message: str, outputs: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.outputs = list(outputs)


@dataclass
class RunMonitor:
    """Follows the output of a run, and shows its progress."""

    status_line: StatusLine
    lines: list[str] = field(default_factory=list)
    failed_outputs: list[str] = field(default_factory=list)
    unreported_failures: list[str] = field(default_factory=list)
    step_text: str = "0 of ? steps done"

    def process_line(self, line: str) -> str:
        """Handle one line of output, and return the part of it that belongs in the log."""
        text, event = split_event(line)
        if text or not event:
            self.lines.append(text.rstrip())
        if text.startswith("Failed: "):
            self.unreported_failures.append(text.rstrip())
        elif JOB_PROGRESS.search(text):
            self._show_activity(text.rstrip())
        if event and "rule" in event:
            self.step_text = f"{event['done']} of {event['total']} steps done"
            self._show_activity(event["rule"].replace("_", " "))
        elif event:
            self.failed_outputs += event["failed_outputs"]
        return text

    def build_error(self, status: int, log_file: Path) -> WorkflowError:
        messages = dict.fromkeys(
            line.removeprefix("Error: ") for line in self.lines if line.startswith("Error: ")
        )
        log_tail = [
            f"The workflow failed with status {status}. The end of {log_file} says:",
            *self.lines[-LOG_TAIL_LINES:],
        ]
        return WorkflowError("\n".join(messages or log_tail), self.failed_outputs)

    def _show_activity(self, activity: str) -> None:
        # A failure is shown at once if other jobs continue. Otherwise the final error says the same.
        while self.unreported_failures:
            self.status_line.keep(self.unreported_failures.pop(0))
        self.status_line.show(f"{self.step_text}. Now: {activity}")


def run_workflow(
    targets: Sequence[str],
    overrides: Mapping[str, object],
    options: Sequence[str] = (),
    directory: Path = Path(),
    preloaded_modules: Sequence[str] = (),
) -> None:
    """Build `targets`, or raise a WorkflowError.

    Args:
        targets: Rule names, or paths relative to `directory`.
        overrides: Settings that take precedence over config.yaml. A relative path in them is looked up in
            `directory`, and then in the current directory.
        options: Further arguments for Snakemake.
        directory: Where config.yaml, results/ and logs/ are. It is created if necessary.
        preloaded_modules: Modules that the jobs of a checkpoint will need, to import while the run is planned.
    """
    with _open_log(directory) as log, tempfile.TemporaryDirectory() as temporary_directory:
        # In a file, names stay as they are. Snakemake's --config would read some as numbers or lists.
        (settings_file := Path(temporary_directory, "options.json")).write_text(json.dumps(overrides))
        arguments = [*targets, *options, "--directory", str(directory), "--configfile", str(settings_file)]
        monitor = RunMonitor(StatusLine())
        variables = {PRELOAD_VARIABLE: " ".join(preloaded_modules)}
        if status := _run_command(build_snakemake_command(arguments), variables, monitor, log):
            raise monitor.build_error(status, directory / LOG_FILE)


def _open_log(directory: Path) -> BinaryIO:
    log_file = directory / LOG_FILE
    try:
        require_free_space(next(path for path in (directory, *directory.absolute().parents) if path.exists()))
        log_file.parent.mkdir(parents=True, exist_ok=True)
        # A run that the lock refuses must not erase the log of the run that holds the lock.
        return log_file.open("ab", buffering=0)
    except OSError as error:
        raise DynaprobeError(
            f"Cannot write {log_file} ({error.strerror}). Choose a --directory that you can write to."
        ) from error


def _run_command(command: list[str], variables: dict[str, str], monitor: RunMonitor, log: BinaryIO) -> int:
    process = subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ
        | variables
        | {"PWD": str(Path.cwd()), "PYTHONIOENCODING": "utf-8", ENABLE_VARIABLE: "1"},
        encoding="utf-8",
        errors="replace",
    )
    received_signals = []

    def handle_signal(number: int, _frame: object) -> None:
        # Ctrl-C reaches Snakemake directly. In both cases it must exit first, or its jobs keep running.
        received_signals.append(number)
        if number == signal.SIGTERM:
            process.terminate()

    handlers = {number: signal.signal(number, handle_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        with process:
            monitor.status_line.show("Planning")
            for line in process.stdout or ():
                text = monitor.process_line(line)
                # If the disk fills up, the failing job reports it.
                with suppress(OSError):
                    log.write(text.encode())
    finally:
        monitor.status_line.clear()
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received_signals:
        typer.echo("Stopped. The same command resumes after the steps that are done.", err=True)
        raise typer.Exit(INTERRUPTED_STATUS)
    return process.returncode
