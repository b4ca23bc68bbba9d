"""Synthetic shortcuts. A dataset holds each window without and with the shortcut, and a task selects one copy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.studies.expansion.datasets import build_window_dataset
from dynaprobe.studies.expansion.extractors import CONTEXT, WindowConcept
from dynaprobe.studies.expansion.task import ExpansionTask

# The probability that a window has the shortcut exactly when the task's indicator is true.
AGREEMENT = {"aligned": 0.95, "removed": 0.5, "reversed": 0.05}
SENSOR_CONCEPT = "second sensor"
# The offset and the amplitude of the shortcut in real data, in the signal's units (dB or °C).
REAL_ARTIFACT_SIZE = 2.0


def draw_sensor_artifact(
    shape: tuple[int, ...], offset: float, amplitude: float, rng: np.random.Generator
) -> Array:
    """Return `offset` plus a sinusoid with a period of 3 steps and a random phase, shape (window, time)."""
    window_count, step_count = shape
    return offset + amplitude * np.sin(
        2 * np.pi * (np.arange(step_count) / 3 + rng.random((window_count, 1)))
    )


def select_copies(rows: Array, indicator: Array, offset: int, kind: str, rng: np.random.Generator) -> Array:
    """Return each of `rows`, or its copy with the shortcut at the index `row + offset`.

    The copy is selected with probability `AGREEMENT[kind]` where `indicator[row]` is true, and with the
    complementary probability elsewhere.
    """
    return rows + offset * (indicator[rows] == (rng.random(len(rows)) < AGREEMENT[kind]))


def swap_copies(rows: Array, offset: int) -> Array:
    """Return the other copy of each of `rows`, which `select_copies` returned for this `offset`."""
    return np.where(rows < offset, rows + offset, rows - offset)


def build_shortcut_dataset(
    windows: Mapping[str, Array],
    *,
    signal: str,
    seed: int,
    extra_concepts: Sequence[WindowConcept],
    labels: Mapping[str, Array],
    types: Mapping[str, str] | None = None,
    thresholds: Mapping[str, float] | None = None,
) -> xr.Dataset:
    """Return `build_window_dataset` of `windows`, followed by copies that have a sensor artifact in `signal`."""
    rng = create_random_stream(seed, "expansion", "shortcut")
    artifact = draw_sensor_artifact(windows[signal].shape, REAL_ARTIFACT_SIZE, REAL_ARTIFACT_SIZE, rng)
    return build_window_dataset(
        {name: np.concatenate([x, x + artifact if name == signal else x]) for name, x in windows.items()},
        extra_concepts=[
            *(
                replace(concept, values=_duplicate_rows(np.asarray(concept.values)))
                for concept in extra_concepts
            ),
            WindowConcept(SENSOR_CONCEPT, CONTEXT, np.repeat([False, True], len(artifact))),
        ],
        types=types,
        thresholds=thresholds,
        labels={name: _duplicate_rows(values) for name, values in labels.items()},
    )


def add_shortcut(
    task: ExpansionTask, indicator: Array, name: str, seed: int, seed_index: int
) -> ExpansionTask:
    """Return `task` with a shortcut that predicts `indicator` in training, and not in validation or the refit.

    Args:
        task: A task on the first half of a dataset from `build_shortcut_dataset`.
        indicator: A function of the target, as booleans of shape (window,).
        name: The name of the new task, which labels its random streams.
        seed: The seed of the random streams.
        seed_index: The index of the task's seed. The test windows do not depend on it.

    Returns:
        A task on the whole dataset. Its test environments are the in-distribution windows of `task`, with the
        shortcut aligned, removed and reversed.
    """
    offset = len(indicator)
    test_rng, seed_rng = (create_random_stream(seed, name, "shortcut", key) for key in ("test", seed_index))
    tests = {
        kind: select_copies(task.in_distribution_rows, indicator, offset, kind, test_rng)
        for kind in AGREEMENT
    }
    has_shortcut = np.repeat([False, True], offset)
    return ExpansionTask(
        task.kind,
        _duplicate_rows(task.targets),
        train=select_copies(task.train, indicator, offset, "aligned", seed_rng),
        validation=select_copies(task.validation, indicator, offset, "removed", seed_rng),
        refit=select_copies(task.refit, indicator, offset, "removed", seed_rng),
        tests=tests,
        units=_duplicate_rows(task.units),
        groups=has_shortcut,
        regimes=_duplicate_rows(task.regimes),
        rare=_duplicate_rows(task.rare),
        paired_rows={**task.paired_rows, "swap": (tests["aligned"], swap_copies(tests["aligned"], offset))},
        transition=None if task.transition is None else _duplicate_rows(task.transition),
        precursor=None if task.precursor is None else _duplicate_rows(task.precursor),
        shortcut=has_shortcut,
    )


def _duplicate_rows(values: Array) -> Array:
    return np.concatenate([values, values])
