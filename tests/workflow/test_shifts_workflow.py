"""The non-stationarity study through the real workflow."""

import numpy as np
import pytest
import xarray as xr
import yaml

import dynaprobe
from dynaprobe.studies.shifts.experiments import BASELINES

SHIFTS = {"strengths": [1, 0], "train": 32, "validation": 16, "test": 32, "lengths": [], "layers": 2}
TARGETS = "results/shifts.pdf", "results/shifts/real.pdf"
# Its limits are not known until it is loaded.
NARROW = """import dynaprobe
def load_narrow():
    return dynaprobe.load_model("weights")
"""


def write_config(project, models, **shifts):
    settings = {
        "models": models,
        "datasets": ["load.csv"],
        "bootstrap": {"draws": 40},
        "shifts": SHIFTS | shifts,
    }
    (project.directory / "config.yaml").write_text(yaml.safe_dump(settings))


def test_model_runs_only_at_accepted_lengths_without_data_files(project):
    write_config(project, [{"mine": "weights"}], lengths=[512])
    pending = project.list_pending_files("results/shifts.pdf")
    assert {path for path in pending if "features/mine" in path} == {"features/mine/shifts/length-512.nc"}
    assert not any(path.startswith(("data/", "downloads/")) for path in pending)


def test_length_table_needs_only_the_length_sweep(project):
    write_config(project, ["chronos-bolt-tiny"], lengths=[64])
    assert {
        path for path in project.list_pending_files("results/shifts/lengths.pdf") if "features/" in path
    } == {
        f"features/{reader}/shifts/length-{length}.nc"
        for reader in ("chronos-bolt-tiny", "+statistics")
        for length in (64, 128)
    }


@pytest.mark.slow
def test_both_targets_and_the_report(project):
    (project.directory / "custom.py").write_text(NARROW)
    write_config(project, ["chronos-bolt-tiny", {"<b>mine": "weights"}])
    project.run_snakemake(*TARGETS, "results/shifts/random_weights.pdf", "results/report.html")
    table = xr.load_dataset(project.directory / "results/shifts.nc")
    assert table.macro_f1.dims == ("method", "strength")
    assert table.method.values.tolist() == ["chronos-bolt-tiny", *BASELINES]
    assert table.macro_f1.sel(strength=1).min() > 0.6 > 0.4 > table.macro_f1.sel(strength=0).max()
    assert "exactly 512" in table.left_out.sel(model="<b>mine").item()
    assert table.macro_f1_random.loc["chronos-bolt-tiny"].notnull().all()
    real = xr.load_dataset(project.directory / "results/shifts/real.nc")
    assert real.macro_f1.sel(dataset="load", strength=1).min() > 0.5
    assert all(
        "long_name" in variable.attrs for file in (table, real) for variable in file.variables.values()
    )
    settings = {"shifts": SHIFTS, "bootstrap": {"draws": 40}}
    for analysis, series, expected, variable in (
        ("strength", None, table, "recall"),
        ("strength", dynaprobe.read_series(project.directory / "load.csv"), real, "macro_f1_low"),
        ("random_weights", None, table, "macro_f1_above_random"),
        ("persistence", None, table, "persistence_mae"),
    ):
        result = dynaprobe.measure_shift_detection("chronos-bolt-tiny", series, analysis=analysis, **settings)
        np.testing.assert_allclose(result[variable], expected[variable], atol=1e-4)
        assert dynaprobe.plot_result(result).axes
    page = (project.directory / "results/report.html").read_text()
    assert "Simulated windows: detection limits" in page and "Windows of load: detection limits" in page
    assert "&lt;b&gt;mine is left out" in page and "<b>mine" not in page

    assert not project.list_pending_files(*TARGETS, "--config", "horizon=32")
    write_config(project, ["chronos-bolt-tiny", {"<b>mine": "weights"}], lengths=[64])
    assert all(
        "length-64" in path or path.startswith("shifts.") for path in project.list_pending_files(*TARGETS)
    )

    write_config(project, ["custom.py:load_narrow"])
    project.run_snakemake("results/shifts.pdf")
    table = xr.load_dataset(project.directory / "results/shifts.nc")
    assert table.method.values.tolist() == list(BASELINES) and "exactly 512" in table.left_out.item()
