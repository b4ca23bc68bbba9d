"""Times each job through each interface, in an empty directory, on a tiny, a typical and a tenfold input.

./run python benchmarks/interfaces.py [JOB ...] [--keep DIR] [--seed 2027] [--config SETTING ...]
./run python benchmarks/interfaces.py --against COMMIT [COMPARISON ...]
"""

import argparse
import compileall
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

from dynaprobe.cli.workflow import build_snakemake_command
from dynaprobe.pipeline.config import Settings

ROOT = Path(__file__).resolve().parents[1]
SCALES = {"Tiny": 1 / 16, "Typical": 1, "10×": 10}
TYPICAL_ROW_COUNT, MIN_ROW_COUNT = 17_000, 6_000
SPLITS = ("train", "validation", "test")
# For each section: the settings that scale, and their minimum value.
SCALED_SETTINGS = {
    "probe": (SPLITS, 16),
    "pairs": (("count", "noisy_count"), 16),
    "geometry": (("discovery", "selection", "evaluation"), 16),
    "injection": (SPLITS, 32),
    "shifts": (SPLITS, 16),
    "expansion": (("windows",), 500),
}
COMMAND = [sys.executable, "-m", "dynaprobe.cli"]


def build_python_command(code: str) -> list[str]:
    preamble = "import json, numpy as np, dynaprobe as d; settings = json.load(open('config.yaml'))"
    return [sys.executable, "-c", f"{preamble}; {code}"]


def build_workflow_command(target: str, *settings: str) -> list[str]:
    return build_snakemake_command([target, "--cores", "8", *(["--config", *settings] if settings else [])])


JOBS = {
    "read a table": {"Python": build_python_command("d.read_series('table.csv')")},
    "probe and respond": {
        "workflow": build_workflow_command("results/figure3.nc"),
        "Python": build_python_command(
            "model = d.load_model('ttm-r2'); d.measure_accessibility(model, 'AM', probe=settings['probe']); "
            "d.measure_response(model, 'AM', pairs=settings['pairs'])"
        ),
    },
    "geometry": {
        "workflow": build_workflow_command("results/edits/ttm-r2/AM.nc"),
        "Python": build_python_command("d.measure_geometry('ttm-r2', 'AM', geometry=settings['geometry'])"),
    },
    "injection with probes": {
        "workflow": build_workflow_command("results/figure7.nc"),
        "command line": [*COMMAND, "audit", "table.csv", "--model", "ttm-r2", "--probes"],
        "Python": build_python_command(
            "d.measure_injection('ttm-r2', 'table.csv', injection=settings['injection'])"
        ),
    },
    "shifts": {
        "workflow": build_workflow_command(
            "results/probes/chronos-bolt-tiny/shifts/fixed.nc",
            "models=[chronos-bolt-tiny]",
            "shifts={strengths: [0.4]}",
        )
    },
    "expansion": {
        "workflow": build_workflow_command("results/expansion/chronos-bolt-tiny/comparisons/next-state.nc"),
        "Python": build_python_command("d.compare_readouts(**np.load('windows.npz'), fine_tune=False)"),
    },
    "concept forecaster": {
        "workflow": build_workflow_command("results/concepts/cases/table/future/main/seed0.safetensors"),
        "command line": [
            *(*COMMAND, "concepts", "fit", "table.csv", "--target", "load", "--future-known"),
            *("--lookback", "96", "--horizon", "96", "--output", "model.safetensors"),
        ],
        "Python": build_python_command(
            "d.fit_concept_model('table.csv', 'load', future_known=True, lookback=96, horizon=96)"
        ),
    },
}
# These targets run at the default settings only.
TARGETS = (
    *("results/figure6.pdf", "all", "injection"),
    *("results/shifts.pdf", "results/expansion.pdf", "results/concepts.pdf"),
)


# For --against: the arguments of the `dynaprobe` command, and the settings. Version 0.1 must accept both.
REDUCED_SETTINGS = {
    "models": ["ttm-r2"],
    "laws": ["TW"],
    "probe": {"train": 128, "validation": 32, "test": 64},
    "pairs": {"count": 32, "noisy_count": 128},
    "geometry": {
        **{"discovery": 128, "selection": 16, "evaluation": 16},
        **{"profile_discovery": 32, "profile_evaluation": 8},
    },
}
COMPARISONS = {
    "audit": (["audit", "table.csv", "--model", "ttm-r2"], {}),
    "figure6": (["run", "results/figure6.pdf"], {}),
    "figure6-TW": (["run", "results/figure6.pdf"], {"laws": ["TW"]}),
    "reduced": (["run", "all"], REDUCED_SETTINGS),
    "all": (["run", "all"], {}),
}


def write_inputs(directory: Path, scale: float, seed: int) -> None:
    defaults, rng = Settings().model_dump(), np.random.default_rng(seed)
    settings = {
        section: {key: max(minimum, int(scale * defaults[section][key])) for key in keys}
        for section, (keys, minimum) in SCALED_SETTINGS.items()
    }
    fixed_settings = {"models": ["ttm-r2"], "laws": ["AM"], "datasets": ["table.csv"]}
    fixed_settings["concepts"] = {"stations": ["table"], "targets": {"table": "load"}, "zero_shot": []}
    (directory / "config.yaml").write_text(json.dumps(settings | fixed_settings))
    generate_table(max(MIN_ROW_COUNT, int(scale * TYPICAL_ROW_COUNT)), rng).to_csv(
        directory / "table.csv", float_format="%.4f"
    )
    np.savez(directory / "windows.npz", **generate_labeled_windows(settings["expansion"]["windows"], rng))


def generate_table(row_count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Return six slowly varying covariates, and a load with a daily cycle that depends on two of them."""
    covariates = lfilter([0.3], [1, -0.95], rng.normal(size=(row_count, 6)), axis=0)
    load = np.sin(np.arange(row_count) * np.pi / 12) + covariates[:, 0] - np.abs(covariates[:, 1])
    frame = pd.DataFrame(
        covariates, pd.date_range("2000", periods=row_count, freq="h", name="time"), list("abcdef")
    )
    return frame.assign(load=load + rng.normal(0, 0.2, row_count))


def generate_labeled_windows(count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    """Return two classes that differ in autocorrelation, and in a level that the third site reverses."""
    site, label = np.digitize(np.arange(count) / count, [0.6, 0.8]), rng.random(count) < 0.5
    noise = rng.normal(size=(count, 33))
    windows = noise[:, 1:] + (label[:, None] - 0.5) * noise[:, :-1] + 3 * (label != (site == 2))[:, None]
    return {"windows": windows, "targets": label, "environments": site}


def run_command(command: list[str], directory: Path, source: Path | None = None) -> tuple[float, float]:
    """Run `command` in `directory`, and return its wall time and the peak gigabytes of its largest process.

    `source` is a directory with the dynaprobe package to use.
    """
    environment = os.environ | ({"PYTHONPATH": str(source)} if source else {})
    with (directory / "log").open("w") as log:
        start_time = time.monotonic()
        process = subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit((directory / "log").read_text()[-2000:])
    return time.monotonic() - start_time, usage.ru_maxrss / 1e6


def measure_command(command: list[str], directory: Path) -> str:
    return "{:.1f} s, {:.1f} GB".format(*run_command(command, directory))


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def time_job(job: str, seed: int) -> None:
    for interface, command in JOBS[job].items():
        measurements = []
        for scale in SCALES.values():
            with tempfile.TemporaryDirectory() as directory:
                write_inputs(Path(directory), scale, seed)
                measurements.append(measure_command(command, Path(directory)))
        print_row(job, interface, *measurements)


def time_target(target: str, settings: list[str], output_directory: Path | None) -> None:
    command = build_workflow_command(target, *settings)
    with tempfile.TemporaryDirectory() as temporary_directory:
        (directory := Path(output_directory or temporary_directory, Path(target).stem)).mkdir(parents=True)
        print_row(f"`{target}`", "workflow", "", measure_command(command, directory), "")
        print_row("the same again", "workflow", "", measure_command(command, directory), "")


def list_jobs(arguments: list[str], directory: Path, source: Path) -> dict[str, set[str]]:
    """Return the inputs of each job of a dry run, by its first output."""
    run_command([*COMMAND, *arguments, "--dry-run"], directory, source)
    jobs = re.findall(
        r"(?:^    input: (.*)\n)?^    output: ([^,\n]*)", (directory / "log").read_text(), re.MULTILINE
    )
    return {output: set(filter(None, inputs.split(", "))) for inputs, output in jobs}


def select_shared_outputs(old_jobs: dict[str, set[str]], new_jobs: dict[str, set[str]]) -> list[str]:
    """Return the outputs that both versions build without a job that only one of them has."""
    shared = old_jobs.keys() & new_jobs.keys()
    excluded = (old_jobs.keys() | new_jobs.keys()) - shared
    while dependents := {path for path in shared if (old_jobs[path] | new_jobs[path]) & excluded}:
        shared, excluded = shared - dependents, excluded | dependents
    return sorted(shared)


def compare_versions(name: str, sources: tuple[Path, Path], seed: int, output_directory: Path | None) -> None:
    """Time a comparison with the old and the new source, from empty directories and then with nothing to do."""
    arguments, settings = COMPARISONS[name]
    with tempfile.TemporaryDirectory() as temporary_directory:
        parent = Path(output_directory or temporary_directory, name)
        versions = [(parent / "old", sources[0]), (parent / "new", sources[1])]
        for directory, _ in versions:
            directory.mkdir(parents=True)
            (directory / "config.yaml").write_text(json.dumps(settings))
            table = generate_table(MIN_ROW_COUNT, np.random.default_rng(seed))
            table.to_csv(directory / "table.csv", float_format="%.4f")
        if arguments[0] == "run":
            old_jobs, new_jobs = (list_jobs(arguments, *version) for version in versions)
            arguments = ["run", *select_shared_outputs(old_jobs, new_jobs)]
            name += f": {len(arguments) - 1} shared jobs, of {len(old_jobs)} and {len(new_jobs)}"
            for directory, _ in versions:
                shutil.rmtree(directory / ".snakemake")
        for label in name, "the same again":
            old, new = (run_command([*COMMAND, *arguments], *version)[0] for version in versions)
            print_row(label, f"{old:.1f} s", f"{new:.1f} s", f"{old / new:.2f}×")


def compare_with_commit(commit: str, names: list[str], seed: int, output_directory: Path | None) -> None:
    """Both versions run in this environment, so they use the same libraries."""
    print_row("Job", commit, "This version", "Speed-up")
    print_row(*["---"] * 4)
    with tempfile.TemporaryDirectory() as checkout:
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(checkout, filter="data")
        sources = Path(checkout, "src"), ROOT / "src"
        for source in sources:
            compileall.compile_dir(source, quiet=1)
        for name in names:
            compare_versions(name, sources, seed, output_directory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="or targets of the workflow")
    parser.add_argument(
        "--against", metavar="COMMIT", help=f"compare with a commit on {', '.join(COMPARISONS)}"
    )
    parser.add_argument("--config", nargs="*", default=[], help="for the targets, such as data_dir=DATA")
    parser.add_argument("--keep", type=Path, help="a directory in which to keep the targets' results")
    parser.add_argument("--seed", type=int, default=2027)
    arguments = parser.parse_args()
    if arguments.against:
        compare_with_commit(
            arguments.against, arguments.jobs or list(COMPARISONS), arguments.seed, arguments.keep
        )
        return
    print_row("Job", "Interface", *SCALES)
    print_row(*["---"] * (2 + len(SCALES)))
    for job in arguments.jobs or [*TARGETS, *JOBS]:
        if job in JOBS:
            time_job(job, arguments.seed)
        else:
            time_target(job, arguments.config, arguments.keep)


if __name__ == "__main__":
    main()
