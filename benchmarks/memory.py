"""Measures the peak memory of Chronos-2's largest jobs at a multiple of the default sizes.

./run python benchmarks/memory.py [JOB ...] [--scale 10]

The real jobs would take hours. These run the same stages on random features and directions, and on a one-layer
model that has Chronos-2's state size. The job "model" measures what the real model adds: its weights and one batch.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import xarray as xr
from chronos.chronos2 import Chronos2CoreConfig, Chronos2Model
from random_checkpoints import build_chronos_config, save_random_weights

from dynaprobe.analysis.probing.decodability import probe_laws
from dynaprobe.analysis.steering.deployment import deploy_edits
from dynaprobe.analysis.steering.diagnostics import diagnose_edits
from dynaprobe.analysis.steering.inversion import Discovery, solve_local_directions
from dynaprobe.core.machine import get_peak_megabytes
from dynaprobe.core.store import open_result, pack_layers, unpack_layers, write_result
from dynaprobe.laws.banks import generate_law_dataset
from dynaprobe.laws.catalogue import BUILTIN_LAWS, find_law
from dynaprobe.models.loading import load_model
from dynaprobe.pipeline.config import Settings

DEFAULTS = Settings()
GEOMETRY = DEFAULTS.geometry
# Of the built-in laws, this one has the most parameters.
LAW = find_law("FD", {})
WIDTH, STATE_SIZE, LAYER = 768, 3072, "encoder.0"
EDIT_OPTIONS = {
    "damping": GEOMETRY.damping,
    "alpha": GEOMETRY.alpha,
    "draws": DEFAULTS.bootstrap.draws,
    "seed": 0,
}


def write_geometry_inputs(directory: Path, scale: float) -> None:
    config = Chronos2CoreConfig(
        d_model=WIDTH, d_kv=8, d_ff=32, num_layers=1, num_heads=1, chronos_config=build_chronos_config(8192)
    )
    config.chronos_pipeline_class = "Chronos2Pipeline"
    save_random_weights(Chronos2Model(config), directory / "model")
    sizes = {name: int(scale * getattr(GEOMETRY, name)) for name in ("discovery", "selection", "evaluation")}
    lengths = {"context": DEFAULTS.context, "horizon": DEFAULTS.horizon}
    write_result(generate_law_dataset(LAW, "geometry", seed=0, **lengths, **sizes), directory / "series.nc")
    rng = np.random.default_rng(0)
    states, *directions = (
        rng.random((1 + len(LAW.parameters), sizes["discovery"], STATE_SIZE), np.float32) - 0.5
    )
    write_result(
        pack_layers("state", "", ("series",), {LAYER: states}).assign(
            pack_layers("direction", "", ("parameter", "series"), {LAYER: np.array(directions)})
        ),
        directory / "directions.nc",
    )


def open_geometry_inputs(directory: Path) -> tuple:
    discovery = Discovery([open_result(directory / "directions.nc")])
    return load_model(directory / "model", "cpu"), open_result(directory / "series.nc"), discovery


def run_deploy_edits(directory: Path, scale: float) -> None:
    deploy_edits(*open_geometry_inputs(directory), None, ranks=GEOMETRY.ranks, **EDIT_OPTIONS)


def run_diagnose_edits(directory: Path, scale: float) -> None:
    """All parameters have the same layer and the largest rank, which takes the most memory."""
    choices = {"chosen_layer": LAYER, "chosen_rank": max(GEOMETRY.ranks)}
    deployed = xr.Dataset(
        {name: ("parameter", [value] * len(LAW.parameters)) for name, value in choices.items()}
    )
    diagnose_edits(*open_geometry_inputs(directory), deployed, **EDIT_OPTIONS)


def run_probe_laws(directory: Path, scale: float) -> None:
    """Fit one layer at one penalty. The job reads its layers, and fits its penalties, one after another."""
    names = ("train", "validation", "test")
    splits = np.repeat(names, [int(scale * getattr(DEFAULTS.probe, name)) for name in names])
    rng, features = np.random.default_rng(0), {}
    for code in BUILTIN_LAWS:
        values = rng.random((len(splits), WIDTH), np.float32) + 0.02 * rng.random(WIDTH, np.float32)
        write_result(pack_layers("features", "", ("series",), {LAYER: values}), directory / f"{code}.nc")
        features[code] = unpack_layers(open_result(directory / f"{code}.nc"), "features")
    probe_laws(
        features, dict.fromkeys(features, splits), penalties=[1.0], draws=DEFAULTS.bootstrap.draws, seed=0
    )


def run_model(directory: Path, scale: float) -> None:
    model, horizon = load_model("chronos-2", "cpu"), DEFAULTS.horizon
    x = np.random.default_rng(0).normal(size=(GEOMETRY.chunk, DEFAULTS.context))
    layers = model.layers[-GEOMETRY.readout_layers :]
    run = next(model.runs(x, horizon, layers))
    for jacobian in next(run.iterate_jacobians(layers))[1].values():
        solve_local_directions(jacobian, np.ones((1, len(jacobian), horizon)), GEOMETRY.damping)


JOBS = {
    "inputs": write_geometry_inputs,
    "deploy_edits": run_deploy_edits,
    "diagnose_edits": run_diagnose_edits,
    "probe_laws": run_probe_laws,
    "model": run_model,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), help=", ".join(JOBS))
    parser.add_argument("--scale", type=float, default=10)
    parser.add_argument("--in-directory", type=Path, help="run one job in this process, on these inputs")
    arguments = parser.parse_args()
    if arguments.in_directory:
        (job,), start_time = arguments.jobs, time.process_time()
        JOBS[job](arguments.in_directory, arguments.scale)
        print(f"| {job} | {get_peak_megabytes() / 1000:.1f} GB | {time.process_time() - start_time:.0f} s |")
        return
    needs_inputs = not {"deploy_edits", "diagnose_edits"}.isdisjoint(arguments.jobs)
    with tempfile.TemporaryDirectory() as directory:
        for job in dict.fromkeys(["inputs"] * needs_inputs + arguments.jobs):
            options = ["--scale", str(arguments.scale), "--in-directory", directory]
            subprocess.run([sys.executable, __file__, job, *options], check=True)


if __name__ == "__main__":
    main()
