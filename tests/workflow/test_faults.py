"""Whatever goes wrong, a message names the cause, and finished work survives."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time

import netCDF4
import numpy as np
import psutil
import pytest
import xarray as xr

FIGURE = "results/figure6.pdf"
KILLS = int(os.environ.get("DYNAPROBE_KILLS", 5))
FORECASTERS = """
import os, signal, sys, time
from pathlib import Path
import dynaprobe

# The run also forecasts once while it plans, to identify each model.
IS_JOB = "snakemake" in sys.modules

def raise_error(x, horizon):
    raise ValueError("the licence has run out")

def kill_process(x, horizon):
    if IS_JOB:
        os.kill(os.getpid(), signal.SIGKILL)

def wait_forever(x, horizon):
    if IS_JOB:
        Path("waiting").write_text(str(os.getpid()))
        time.sleep(300)

def unloadable():
    raise OSError("the weights are missing")

broken = dynaprobe.BlackBox(raise_error)
killed = dynaprobe.BlackBox(kill_process)
stuck = dynaprobe.BlackBox(wait_forever)
"""


def wait_until(condition):
    deadline = time.monotonic() + 600
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def kill_group(run):
    try:
        os.killpg(run.pid, signal.SIGKILL)
    except ProcessLookupError:
        assert run.poll() is not None
    run.wait()


@pytest.mark.slow
@pytest.mark.parametrize("kill_index", range(KILLS))
def test_after_a_kill_the_same_command_finishes_with_the_same_numbers(
    reference_run, fresh_project, kill_index
):
    reference, seconds = reference_run
    run, rng = fresh_project.start(FIGURE), np.random.default_rng(kill_index)
    # Counted in results, so that the moments cover the run however busy the machine is.
    steps = len(list((reference.directory / "results").rglob("*.nc")))
    result_count = int((steps + 1) * (kill_index + rng.random()) / KILLS)
    wait_until(lambda: len(list((fresh_project.directory / "results").rglob("*.nc"))) >= result_count)
    time.sleep(rng.choice([0, 0.1, 1]) * rng.random() * seconds / steps)
    # Every other time, its jobs outlive it.
    run.kill() if kill_index % 2 else kill_group(run)
    run.wait()
    complete_files = {
        path: path.stat().st_mtime_ns for path in (fresh_project.directory / "results").rglob("*.nc")
    }
    for path in complete_files:
        xr.load_dataset(path)
    fresh_project.run_snakemake(FIGURE)
    kill_group(run)
    fresh_project.assert_same_numbers(reference, 1e-6)
    # Only a job that had finished, but was not yet recorded, is done twice: at most one per processor.
    recomputed_files = [path for path, stamp in complete_files.items() if path.stat().st_mtime_ns != stamp]
    assert len([path for path in recomputed_files if "costs" not in path.parts]) <= min(8, os.cpu_count())
    assert not list((fresh_project.directory / "results").rglob("*.partial"))


def test_a_second_run_is_rejected_and_the_jobs_of_a_killed_run_end_with_the_next(project):
    (project.directory / "mine.py").write_text(FORECASTERS)
    first = project.start("results/forecasts/stuck/laws/LS.nc", "--config", "models=[mine.py:stuck]")
    try:
        wait_until(
            lambda: (project.directory / "waiting").is_file() and (project.directory / "waiting").read_text()
        )
        job, before = (
            psutil.Process(int((project.directory / "waiting").read_text())),
            project.get_modification_times(),
        )
        other = ("results/series/laws/LS/pairs.nc", "--config", "seed=1")
        assert f"Another run (process {first.pid}) is using this directory" in project.capture_error(*other)
        assert project.get_modification_times() == before and job.is_running()
        first.kill()
        first.wait()
        project.run_snakemake(*other)
        wait_until(lambda: not job.is_running() or job.status() == psutil.STATUS_ZOMBIE)
    finally:
        kill_group(first)


def test_failing_models_report_their_errors_and_the_others_complete(project):
    (project.directory / "mine.py").write_text(FORECASTERS)
    settings = [
        "--config",
        "laws=[LS]",
        "models=[mine.py:broken, mine.py:killed, mine.py:unloadable, seasonal-naive]",
    ]
    output = project.run_snakemake("respond", *settings, succeeds=False)
    errors = [line for line in output.splitlines() if line.startswith("Error: ")]
    patterns = [
        "broken.*the licence has run out",
        "killed laws/LS exited without an error.*memory",
        "weights are missing",
    ]
    assert len(errors) == 3 and all(re.search(pattern, "\n".join(errors)) for pattern in patterns)
    assert (
        "Traceback" not in output
        and (project.directory / "results/responses/seasonal-naive/laws/LS.nc").is_file()
    )


def truncate_file(path):
    os.truncate(path, path.stat().st_size // 2)


def set_future_format_version(path):
    with netCDF4.Dataset(path, "a") as file:
        file.format_version = 99


@pytest.mark.parametrize("keeps_mtime", [False, True])
@pytest.mark.parametrize(
    ("damage_file", "cause"), [(truncate_file, "damaged"), (set_future_format_version, "format_version 99")]
)
def test_a_bad_result_is_named_before_anything_is_built_on_it(
    completed_project, damage_file, cause, keeps_mtime
):
    path = completed_project.directory / "results/features/mine/laws/TW.nc"
    stat = path.stat()
    with completed_project.modify_file(path, bytes):
        damage_file(path)
        if keeps_mtime:
            os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
        before = completed_project.get_modification_times()
        message = completed_project.capture_error(FIGURE, "--forcerun", "probe_parameters")
        assert "results/features/mine/laws/TW.nc" in message and cause in message
        assert completed_project.get_modification_times() == before


def test_a_table_that_was_truncated_is_not_reused(completed_project):
    with completed_project.modify_file(
        completed_project.directory / "results/figure6.nc", lambda data: data[:-100]
    ):
        assert "figure6.nc is missing or damaged" in completed_project.capture_error("results/figure6.nc")


def test_a_full_disk_is_named_and_the_run_resumes_once_there_is_space(project, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mount = f"mount -t tmpfs -o size=30m small {shlex.quote(str(disk))}"
    if subprocess.run(f"unshare -rm {mount}", shell=True, capture_output=True).returncode:
        pytest.skip("this system lets no user mount a small disk")
    small, large = "results/series/laws/LS/pairs.nc", "results/series/laws/LS/probe.nc"

    def format_command(target):
        settings = ["--config", "models=[seasonal-naive]", "probe={train: 8000}"]
        arguments = project.build_command(target, "--directory", disk, *settings)
        return shlex.join(map(str, arguments))

    script = f"""
        {mount} && cd {shlex.quote(str(disk))} && cp {shlex.quote(str(project.directory))}/config.yaml .
        cat /dev/zero >filler 2>/dev/null
        {format_command(small)}
        {shlex.quote(sys.executable)} -m dynaprobe.cli audit ETTh1 -m seasonal-naive
        rm filler
        {format_command(small)} && cksum {small}
        {format_command(large)} || ls -A results/*/*/*
        head -c 15m /dev/zero >filler
        {format_command(large)}
        mount -o remount,size=90m . && {format_command(large)} && cksum {small}
    """
    done = subprocess.run(
        ["unshare", "-rm", "bash", "-c", script],
        env=project.build_environment(),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr[-3000:]
    errors = [line for line in done.stderr.splitlines() if line.startswith("Error: ")]
    assert f"{large}: the disk is full" in errors.pop(2)
    assert len(errors) == 3 and all(f"{disk} is full" in error for error in errors)
    before, left, after = done.stdout.splitlines()
    assert before == after and left == "pairs.nc"


@pytest.fixture
def no_network():
    """The hub's address is a port here on which nothing listens."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{unused.getsockname()[1]}", "no_proxy": "127.0.0.1"}


def test_with_no_network_cached_weights_are_used_and_missing_ones_are_named(project, no_network, tmp_path):
    cached, absent = "results/models/ttm-r2.nc", "results/models/chronos-bolt-tiny.nc"
    settings = ["--config", "models=[ttm-r2, chronos-bolt-tiny]"]
    assert "hub cannot be reached" in project.run_snakemake(cached, *settings, **no_network)
    before = project.get_modification_times()
    message = project.capture_error(absent, *settings, **no_network, HF_HUB_CACHE=str(tmp_path / "empty"))
    assert "Cannot get the checkpoint amazon/chronos-bolt-tiny" in message and "connection" in message
    assert project.get_modification_times() == before
