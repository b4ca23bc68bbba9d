"""Datasets of simulated windows. `context` is (cell, series, time), and a cell is one class at one strength."""

from collections.abc import Callable, Sequence

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.series.splits import SPLITS
from dynaprobe.studies.shifts import processes
from dynaprobe.studies.shifts.experiments import PHI_PERCENTAGES
from dynaprobe.studies.shifts.processes import (
    CHANGE_SAMPLERS,
    CLASSES,
    PAPER_CLASSES,
    STATIONARY,
    ChangeSampler,
    RegimeChange,
)

# The class of additional stationary windows that are used only to set the alarm thresholds.
CALIBRATION = "calibration"
RANDOM_PHI_RANGE = (0.3, 0.9)
PHIS = np.array(PHI_PERCENTAGES) / 100


def generate_simulated_dataset(
    experiment: str,
    *,
    length: int,
    sizes: Sequence[int],
    seed: int,
    strengths: Sequence[float] = (),
    complete: bool = False,
) -> xr.Dataset:
    """Return the dataset of `experiment`. The keywords are `seed` and those of `ShiftsConfig.get_dataset_spec`."""
    if experiment == "persistence":
        return generate_persistence_dataset(length=length, sizes=sizes, seed=seed)
    return generate_shift_dataset(
        length=length,
        sizes=sizes,
        strengths=strengths,
        complete=complete,
        seed=seed,
        random_phi=experiment == "random",
    )


def generate_shift_dataset(
    *,
    length: int,
    sizes: Sequence[int],
    strengths: Sequence[float],
    complete: bool,
    seed: int,
    random_phi: bool = False,
) -> xr.Dataset:
    """Simulate AR(1) windows with shifts. Classes have independent noise, and strengths have common noise."""

    def build_windows(kind: str, split: str, count: int, change: RegimeChange) -> Array:
        stream = create_random_stream(seed, "shifts", "noise", length, kind, split)
        shocks = stream.standard_normal((count, length))
        return processes.simulate_windows(
            change, shocks, stream.uniform(*RANDOM_PHI_RANGE, count) if random_phi else processes.PHI
        )

    return assemble_shift_dataset(
        build_windows, length=length, sizes=sizes, strengths=strengths, complete=complete, seed=seed
    )


def assemble_shift_dataset(
    build_windows: Callable[[str, str, int, RegimeChange], Array],
    *,
    length: int,
    sizes: Sequence[int],
    strengths: Sequence[float],
    complete: bool,
    seed: int,
) -> xr.Dataset:
    """Return a dataset with one cell per class and strength.

    Args:
        build_windows: Returns the (window, time) values for a class, a split, a window count and a change.
        length: The number of steps in a window.
        sizes: The number of windows per cell in the training, validation and test splits.
        strengths: The strengths of the shifts.
        complete: Whether to include all seven classes and the calibration cell, or only PAPER_CLASSES.
        seed: The seed of the changes.
    """
    shifts = (CLASSES if complete else PAPER_CLASSES)[1:]
    cells = [(STATIONARY, 0.0), *((kind, strength) for strength in strengths for kind in shifts)]
    cells += [(CALIBRATION, 0.0)] * complete
    splits, context = np.repeat(SPLITS, sizes), np.empty((len(cells), sum(sizes), length))
    for cell, (kind, strength) in zip(context, cells, strict=True):
        for split, count in zip(SPLITS, sizes, strict=True):
            sampler = ChangeSampler(
                create_random_stream(seed, "shifts", "change", length, kind, split), count, length
            )
            change = RegimeChange() if kind == CALIBRATION else CHANGE_SAMPLERS[kind](sampler, strength)
            cell[splits == split] = build_windows(kind, split, count, change)
    return _build_dataset(context, splits).assign(
        kind=("cell", [kind for kind, _ in cells], {"long_name": "class of window"}),
        strength=("cell", [strength for _, strength in cells], {"long_name": "strength of the shift"}),
    )


def generate_persistence_dataset(*, length: int, sizes: Sequence[int], seed: int) -> xr.Dataset:
    """Return one cell per ϕ in PHIS. All windows start at μ, because ϕ ≥ 1 has no stationary distribution."""
    shape = len(PHIS), sum(sizes), length
    noise = processes.SIGMA * create_random_stream(seed, "shifts", "persistence").standard_normal(shape)
    paths = [
        processes.run_autoregression(np.zeros(len(cell_noise)), cell_noise, phi)
        for cell_noise, phi in zip(noise, PHIS, strict=True)
    ]
    dataset = _build_dataset(processes.MU + np.array(paths), np.repeat(SPLITS, sizes))
    return dataset.assign(phi=("cell", PHIS, {"long_name": "autoregressive coefficient"}))


def _build_dataset(context: Array, splits: Array) -> xr.Dataset:
    return xr.Dataset(
        {
            "context": (("cell", "series", "time"), context, {"long_name": "window"}),
            "split": ("series", splits, {"long_name": "split of the probe"}),
        },
        # A model that does not accept this length is skipped instead of failing the run.
        attrs={"length_is_optional": 1},
    )
