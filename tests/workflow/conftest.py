import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import yaml

from dynaprobe.models.checkpoints import find_checkpoint

ROOT = Path(__file__).parents[2]
TINY = {
    "models": [{"mine": "weights"}],
    "laws": ["TW", "LS"],
    "datasets": ["load.csv"],
    "probe": {"train": 48, "validation": 16, "test": 24},
    "pairs": {"count": 16, "noisy_count": 16, "futures": 4, "matched_count": 8},
    "spectrum": {"periods": [8, 16], "count": 4, "train": 16, "validation": 8, "test": 8},
    "geometry": {
        "discovery": 24,
        "selection": 8,
        "evaluation": 8,
        "ranks": [2, 8],
        "readout_layers": 2,
        "profile_layers": 2,
        "profile_discovery": 8,
    },
    "injection": {"strengths": [0.5, 1.0], "train": 48, "validation": 32, "test": 32},
    "bootstrap": {"draws": 40},
}


@dataclass
class Project:
    """A copy of the workflow and library, and a working directory with a checkpoint and a data file."""

    code: Path
    directory: Path
    output: str = ""

    @classmethod
    def create(cls, base):
        project = cls(base / "code", base / "work here")
        for name in ("src", "rules", "workflow", "profiles", "envs", "config"):
            shutil.copytree(ROOT / name, project.code / name)
        shutil.copy(ROOT / "Snakefile", project.code)
        shutil.copytree(find_checkpoint("ttm-r2")[0].directory, project.directory / "weights")
        (project.directory / "config.yaml").write_text(yaml.safe_dump(TINY))
        rng, hours = np.random.default_rng(0), pd.date_range("2020", periods=7000, freq="h", name="time")
        load = np.sin(np.arange(7000) * 2 * np.pi / 24) + rng.normal(0, 0.3, (2, 7000))
        pd.DataFrame(load.T, hours, ["north", "south"]).to_csv(project.directory / "load.csv")
        return project

    def build_command(self, *arguments):
        location_options = ["--snakefile", self.code / "Snakefile", "--directory", self.directory]
        return [sys.executable, "-m", "snakemake", *location_options, "--cores", "8", *arguments]

    def build_environment(self, **variables):
        return os.environ | {"PYTHONPATH": str(self.code / "src"), "PWD": str(self.directory)} | variables

    def run_snakemake(self, *arguments, succeeds=True, **variables):
        stream_options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(
            self.build_command(*arguments),
            env=self.build_environment(**variables),
            cwd=self.directory,
            **stream_options,
        )
        assert (done.returncode == 0) == succeeds, done.stdout[-4000:]
        return done.stdout

    def start(self, *arguments, **variables):
        """A run in a process group of its own, which goes on until it is waited for."""
        with (self.directory / "started.log").open("w") as log:
            process_options = {"cwd": self.directory, "stdout": log, "stderr": log, "start_new_session": True}
            return subprocess.Popen(
                self.build_command(*arguments), env=self.build_environment(**variables), **process_options
            )

    def capture_error(self, *arguments, **variables):
        """The one message of a run that fails."""
        output = self.run_snakemake(*arguments, succeeds=False, **variables)
        assert "Traceback" not in output
        (message,) = [line for line in output.splitlines() if line.startswith("Error: ")]
        return message

    def copy_to(self, directory):
        return replace(self, directory=shutil.copytree(self.directory, directory / "copy"))

    def assert_same_numbers(self, other, tolerance):
        """Each of this project's results equals the other's, to this share of each variable's size."""
        shared = [path.relative_to(self.directory) for path in (self.directory / "results").rglob("*.nc")]
        shared = [path for path in shared if (other.directory / path).is_file()]
        assert Path("results/figure6.nc") in shared
        for path in shared:
            actual, expected = xr.load_dataset(self.directory / path), xr.load_dataset(other.directory / path)
            assert set(actual.variables) == set(expected.variables), path
            for name, values in actual.variables.items():
                if values.dtype.kind != "f":
                    assert values.equals(expected.variables[name]), (path, name)
                    continue
                size = np.abs(values.values).max(initial=1, where=np.isfinite(values.values))
                np.testing.assert_allclose(
                    values, expected[name], 0, tolerance * size, err_msg=f"{path} {name}"
                )

    def list_pending_files(self, *arguments, **variables):
        """The files, below results/, that a run would make."""
        output = self.run_snakemake("--dry-run", *arguments, **variables)
        lines = re.findall(r"^    output: (.*)", output, re.MULTILINE)
        paths = {path.removeprefix("results/") for line in lines for path in line.split(", ")}
        return {path for path in paths if not path.startswith("costs/")}

    def get_modification_times(self):
        return {path: path.stat().st_mtime_ns for path in (self.directory / "results").rglob("*.*")}

    @contextmanager
    def modify_file(self, path, change):
        """The file with its bytes changed, and afterwards as it was, time stamp included."""
        original, stat = path.read_bytes(), path.stat()
        path.write_bytes(change(original))
        try:
            yield
        finally:
            path.write_bytes(original)
            os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.fixture(scope="session")
def completed_project(tmp_path_factory):
    """The whole DAG at a tiny size, on a real checkpoint."""
    project = Project.create(tmp_path_factory.mktemp("finished"))
    project.output = project.run_snakemake("all", "injection")
    return project


@pytest.fixture
def project(tmp_path):
    return Project.create(tmp_path)


@pytest.fixture(scope="session")
def reference_run(tmp_path_factory):
    """Figure 6 alone, with three chunks of Jacobians, and the seconds that it took."""
    project = Project.create(tmp_path_factory.mktemp("reference_run"))
    chunked = TINY | {"geometry": TINY["geometry"] | {"chunk": 8}}
    (project.directory / "config.yaml").write_text(yaml.safe_dump(chunked))
    started = time.monotonic()
    project.run_snakemake("results/figure6.pdf")
    return project, time.monotonic() - started


@pytest.fixture
def fresh_project(reference_run, tmp_path):
    """The same project, before its first run."""
    ignore_outputs = shutil.ignore_patterns("results", "logs", ".snakemake")
    directory = shutil.copytree(reference_run[0].directory, tmp_path / "fresh copy", ignore=ignore_outputs)
    return replace(reference_run[0], directory=directory)
