"""Machine-readable progress lines, which a run prints for the command that started it."""

import json
import logging
import os
import sys
from typing import NotRequired, TypedDict

lazy from snakemake_interface_logger_plugins.common import LogEvent

ENABLE_VARIABLE = "DYNAPROBE_EVENTS"
MARKER = "dynaprobe-event: "


class Event(TypedDict):
    """Either the start of a job of `rule`, with the job counts at that time, or the first outputs of failed jobs."""

    rule: NotRequired[str]
    done: NotRequired[int]
    total: NotRequired[int]
    failed_outputs: NotRequired[list[str]]


def emit_event(event: Event) -> None:
    if ENABLE_VARIABLE in os.environ:
        sys.stderr.write(f"{MARKER}{json.dumps(event)}\n")
        sys.stderr.flush()


def split_event(line: str) -> tuple[str, Event | None]:
    """Return the text of a line of output, and its event. An event may follow a job's unfinished line."""
    text, marker, payload = line.partition(MARKER)
    try:
        return text, json.loads(payload) if marker else None
    except ValueError:
        return line, None


class ProgressHandler(logging.Handler):
    """Emits an event for each job that starts, from the records of Snakemake's logger plugin interface."""

    def __init__(self) -> None:
        super().__init__()
        self._done_count = self._total_count = 0

    def emit(self, record: logging.LogRecord) -> None:
        fields = vars(record)
        match fields.get("event"):
            case LogEvent.RUN_INFO:
                self._total_count = fields["stats"]["total"]
            case LogEvent.PROGRESS:
                self._done_count = fields["done"]
            case LogEvent.JOB_INFO:
                emit_event(Event(rule=fields["rule_name"], done=self._done_count, total=self._total_count))
