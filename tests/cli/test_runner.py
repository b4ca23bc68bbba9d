"""What the terminal shows of a run."""

import logging
from types import SimpleNamespace

import pytest
from snakemake_interface_logger_plugins.common import LogEvent

from dynaprobe.cli.runner import LOG_FILE, RunMonitor
from dynaprobe.pipeline.events import ENABLE_VARIABLE, ProgressHandler, emit_event

FAILURE = 'Failed: read a: Set "decimal".'


@pytest.fixture
def shown():
    return []


@pytest.fixture
def monitor(shown, monkeypatch):
    monkeypatch.setenv(ENABLE_VARIABLE, "1")
    return RunMonitor(SimpleNamespace(show=shown.append, keep=shown.append))


def test_progress_comes_from_log_records_and_stays_out_of_the_log(monitor, shown, capsys):
    handler = ProgressHandler()
    for fields in (
        {"event": LogEvent.RUN_INFO, "stats": {"total": 2}},
        {"event": LogEvent.JOB_INFO, "rule_name": "read_dataset"},
        {"event": LogEvent.PROGRESS, "done": 1},
        {"event": LogEvent.JOB_INFO, "rule_name": "write_report"},
    ):
        handler.emit(logging.makeLogRecord(fields))
    assert list(map(monitor.process_line, capsys.readouterr().err.splitlines(keepends=True))) == ["", ""]
    assert shown == ["0 of 2 steps done. Now: read dataset", "1 of 2 steps done. Now: write report"]


@pytest.mark.parametrize("other_jobs_continue", [False, True])
def test_a_failure_is_shown_early_only_if_other_jobs_continue(monitor, shown, capsys, other_jobs_continue):
    if other_jobs_continue:
        emit_event({"rule": "probe", "done": 0, "total": 2})
    emit_event({"failed_outputs": ["results/data/a.nc"]})
    for line in FAILURE, *capsys.readouterr().err.splitlines(), 'Error: Set "decimal".':
        monitor.process_line(line)
    error = monitor.build_error(1, LOG_FILE)
    assert (str(error), error.outputs) == ('Set "decimal".', ["results/data/a.nc"])
    assert (FAILURE in shown) == other_jobs_continue
