"""The wheel works on its own: installed outside the checkout, and run in an empty directory."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import yaml

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
TINY = {
    "models": ["ttm-r2"],
    "laws": ["TW"],
    "probe": {"train": 32, "validation": 8, "test": 8},
    "pairs": {"count": 8},
    "geometry": {"discovery": 16, "selection": 4, "evaluation": 4, "ranks": [4], "readout_layers": 1},
    "injection": {"strengths": [1.0], "test": 16},
    "bootstrap": {"draws": 40},
}


def run_command(*command, directory):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout + process.stderr


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", ROOT, directory=directory)
    return next(directory.glob("dynaprobe-*.whl"))


@pytest.fixture(scope="module")
def installed(wheel):
    """A new environment with the wheel. It shares this one's libraries, but not the link to the checkout."""
    environment_directory = wheel.parent / "venv"
    venv.create(environment_directory, symlinks=True)
    install = ["--python", environment_directory / "bin/python", "install", "--no-deps", "--no-index", wheel]
    run_command(sys.executable, "-m", "pip", *install, directory=environment_directory)
    (next(environment_directory.glob("lib/*/site-packages")) / "shared_libraries.pth").write_text(
        sysconfig.get_path("purelib")
    )
    imported = run_command(
        environment_directory / "bin/python",
        "-c",
        "import dynaprobe; print(dynaprobe.__file__)",
        directory=environment_directory,
    )
    assert Path(imported.strip()).is_relative_to(environment_directory)
    return environment_directory


def test_the_wheel_holds_every_file_of_the_workflow_and_the_library(wheel):
    def list_files(*patterns):
        matches = (path for pattern in patterns for path in ROOT.glob(pattern) if path.is_file())
        return [path.relative_to(ROOT).as_posix() for path in matches if "__pycache__" not in path.parts]

    workflow = list_files(
        "Snakefile",
        "config.yaml",
        *(f"{name}/**/*" for name in ("config", "envs", "profiles", "rules", "workflow")),
    )
    expected = {f"dynaprobe/bundle/{path}" for path in workflow}
    expected |= {path.removeprefix("src/") for path in list_files("src/dynaprobe/**/*")}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name} == expected


def test_the_shipped_profile_and_preset_can_be_selected(installed, tmp_path):
    options = ["--workflow-profile", "gpu", "--configfile", "config/paper.yaml", "--config", "laws=[TW]"]
    output = run_command(installed / "bin/dynaprobe", "run", "-n", *options, "extract", directory=tmp_path)
    assert "bundle/profiles/gpu" in output and "results/forecasts/timesfm-2.5/laws/TW.nc" in output


def test_figure_6_and_an_audit_in_an_empty_directory(installed, tmp_path):
    dynaprobe = installed / "bin/dynaprobe"
    run_command(dynaprobe, "init", directory=tmp_path)
    settings = tmp_path / "config.yaml"
    settings.write_text(yaml.safe_dump(yaml.safe_load(settings.read_text()) | TINY))
    run_command(dynaprobe, "run", "results/figure6.pdf", directory=tmp_path)
    assert (tmp_path / "results/figure6.pdf").read_bytes().startswith(b"%PDF")
    with xr.open_dataset(tmp_path / "results/figure6.nc") as table:
        assert table["deployed_gain"].shape == (1, 2) and table["deployed_gain"].notnull().all()

    walk = np.random.default_rng(0).normal(size=700).cumsum()
    np.savetxt(tmp_path / "short.csv", walk, header="y", comments="")
    output = run_command(dynaprobe, "audit", "short.csv", "--model", "ttm-r2", "--probes", directory=tmp_path)
    assert (
        "Scored on " in output
        and "uncentered gain " in output
        and "No probe: short.csv has 700 rows" in output
    )
    page = (tmp_path / "results/report.html").read_text()
    assert page.count("data:image/png") == 2 and "Not of the current settings" not in page
    # Neither run made a table of the main study's examples.
    assert page.count('aria-label="TL: ttm-r2"') == 1
