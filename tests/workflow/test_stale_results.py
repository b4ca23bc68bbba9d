"""A run never returns the result of an earlier model, and never deletes a user's file."""

import os
import shutil

import netCDF4
import numpy as np
import pytest
import xarray as xr

MODEL = """
import numpy as np
import dynaprobe

def build():
    step = 500
    slope = np.load(f"ckpt/step{step}.npy")
    return dynaprobe.BlackBox(lambda x, horizon: x[-1] + slope * (x[-1] - x[-2]) * np.arange(1, horizon + 1))
"""
# Every load leaves another level behind, as a training process that keeps saving would.
CHANGING_MODEL = """
import subprocess
import dynaprobe

level = float(open("level.txt").read())
subprocess.run("printf 0 >>level.txt", shell=True)
model = dynaprobe.BlackBox(lambda x, horizon: [level] * horizon)
"""


@pytest.fixture
def copied_results(completed_project, tmp_path):
    """A finished project that was copied without .snakemake/."""
    project = completed_project.copy_to(tmp_path)
    shutil.rmtree(project.directory / ".snakemake")
    return project


def test_new_weights_at_a_computed_path_give_new_forecasts(project):
    (project.directory / "mine.py").write_text(MODEL)
    (project.directory / "ckpt").mkdir()
    target, forecast_ranges = "results/forecasts/build/laws/LS.nc", []
    for slope in 1.0, 0.0:
        np.save(project.directory / "ckpt/step500.npy", slope)
        project.run_snakemake(target, "--rerun-triggers", "mtime", "--config", "models=[mine.py:build]")
        forecast_ranges.append(
            np.ptp(xr.load_dataset(project.directory / target)["forecast"].values, axis=-1).max()
        )
    assert forecast_ranges[0] > 0 and forecast_ranges[1] == 0


def test_copied_results_are_checked_against_their_data_and_model(copied_results):
    project = copied_results
    with project.modify_file(project.directory / "load.csv", lambda data: data.replace(b"north", b"east")):
        pending = project.list_pending_files("all", "injection")
    assert {"data/load.nc", "responses/mine/data/load.nc", "figure7.pdf"} <= pending
    assert "figure6.pdf" not in pending
    assert "probes/mine/laws/TW.nc" in project.list_pending_files(
        "results/figure6.pdf", "--config", "models=[{mine: ttm-r2}]"
    )


def test_results_without_digests_are_recomputed_or_marked_in_the_report(copied_results):
    project = copied_results
    shutil.rmtree(project.directory / "results/.dynaprobe")
    for path in project.directory.glob("results/**/*.nc"):
        if path.parent.name in ("results", "appendix"):
            modified = path.stat().st_mtime_ns
            with netCDF4.Dataset(path, "a") as file:
                file.delncattr("digests")
            os.utime(path, ns=(modified, modified))
    assert {"figure6.nc", "figure6.pdf", "findings.csv"} <= project.list_pending_files("all")
    (project.directory / "logs/notes.error").write_text("mine")
    output = project.run_snakemake("results/report.html")
    assert (
        "did not record their data, models and code"
        in (project.directory / "results/report.html").read_text()
    )
    assert output.endswith("Report: results/report.html\n")
    assert (project.directory / "logs/notes.error").read_text() == "mine"


def test_a_users_report_and_an_input_under_results_are_kept(project):
    (project.directory / "results/data").mkdir(parents=True)
    (report := project.directory / "results/report.html").write_text("mine")
    assert "would replace results/report.html" in project.capture_error("results/report.html")
    (series := project.directory / "results/data/a.nc").write_text("mine")
    assert "is an input of this run" in project.capture_error(
        "inject", "--config", "datasets=[results/data/a.nc]"
    )
    assert report.read_text() == series.read_text() == "mine"


@pytest.mark.slow
def test_a_job_rejects_a_model_that_changed_after_the_run_started(project):
    (project.directory / "mine.py").write_text(CHANGING_MODEL)
    (project.directory / "level.txt").write_text("1")
    message = project.capture_error(
        "results/forecasts/model/laws/LS.nc", "--config", "models=[mine.py:model]"
    )
    assert "mine.py:model is not the same as when this run started" in message
