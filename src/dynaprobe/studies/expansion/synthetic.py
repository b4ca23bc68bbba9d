"""Stage 1: a simulated machine whose wear depends on its throttle, recorded with and without five shortcuts."""

import numpy as np
import xarray as xr
from scipy.signal import lfilter

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.studies.expansion.catalog import SHORTCUTS
from dynaprobe.studies.expansion.datasets import build_window_dataset, mask_random_steps
from dynaprobe.studies.expansion.extractors import CONTEXT, WindowConcept
from dynaprobe.studies.expansion.shortcuts import (
    AGREEMENT,
    SENSOR_CONCEPT,
    draw_sensor_artifact,
    select_copies,
    swap_copies,
)
from dynaprobe.studies.expansion.task import ExpansionTask

SIGNALS = ("vibration", "temperature", "throttle")
# The wear thresholds between the regimes calm (0), stressed (1) and failing (2), which is rare.
REGIME_EDGES, FAILING = (0.0, 1.1), 2
HORIZON_STEPS, BURN_IN_STEPS = 8, 600
# The history count, as a multiple of the environment size. The first block is for tests, and seeds split the rest.
HISTORY_MULTIPLE = 4


def build_synthetic_dataset(seed: int, window: int, windows: int) -> xr.Dataset:
    """Return each history without a shortcut, followed by one copy with each of SHORTCUTS."""
    rng, count = create_random_stream(seed, "expansion", "synthetic"), HISTORY_MULTIPLE * windows
    clean, wear = _simulate_histories(count, window, rng)
    recorded = np.concatenate([clean, *(_add_shortcut(clean, name, rng) for name in SHORTCUTS)])
    recording = np.repeat(["", *SHORTCUTS], count)
    current_regime, future_regime = np.tile(np.digitize(wear, REGIME_EDGES), 1 + len(SHORTCUTS))
    indicators = {SENSOR_CONCEPT: "sensor-id", "second site": "site-scale", "afternoon": "calendar"}
    return build_window_dataset(
        dict(zip(SIGNALS, recorded.swapaxes(0, 1), strict=True)),
        extra_concepts=[
            WindowConcept(name, CONTEXT, recording == shortcut) for name, shortcut in indicators.items()
        ],
        types={"throttle": "control input"},
        thresholds={"temperature": 4.0},
        labels={"regime": current_regime, "coming_regime": future_regime},
    )


def build_synthetic_task(dataset: xr.Dataset, name: str, seed: int, seed_index: int) -> ExpansionTask:
    """Return the task of the shortcut `name` for one seed."""
    history_count = dataset.sizes["window"] // (1 + len(SHORTCUTS))
    size, recording_index = history_count // HISTORY_MULTIPLE, 1 + SHORTCUTS.index(name)
    current_regime, future_regime = dataset["regime"].values, dataset["coming_regime"].values
    recording, history = np.divmod(np.arange(dataset.sizes["window"]), history_count)
    offset = recording_index * history_count

    def select_recordings(histories: Array, kind: str, rng: np.random.Generator) -> Array:
        # The shortcut indicates that the future regime is stressed or failing.
        return select_copies(histories, future_regime > 0, offset, kind, rng)

    test_rng, seed_rng = (
        create_random_stream(seed, name, "test"),
        create_random_stream(seed, name, seed_index),
    )
    tests = {kind: select_recordings(np.arange(size), kind, test_rng) for kind in AGREEMENT}
    train, validation, refit_pool = np.split(seed_rng.permutation(np.arange(size, history_count)), 3)
    aligned, has_shortcut = tests["aligned"], recording == recording_index
    return ExpansionTask(
        "classes",
        future_regime,
        train=select_recordings(train, "aligned", seed_rng),
        validation=select_recordings(validation, "removed", seed_rng),
        refit=select_recordings(refit_pool[: size // 4], "removed", seed_rng),
        tests=tests,
        units=history,
        groups=has_shortcut,
        regimes=future_regime,
        rare=future_regime == FAILING,
        paired_rows={
            "swap": (aligned, swap_copies(aligned, offset)),
            # The next of SHORTCUTS, which is absent from this task's training data.
            "nuisance": (
                np.arange(size),
                np.arange(size) + (1 + recording_index % len(SHORTCUTS)) * history_count,
            ),
        },
        transition=future_regime != current_regime,
        precursor=future_regime > current_regime,
        shortcut=has_shortcut,
        mechanism=("vibration memory",),
    )


def _simulate_histories(count: int, window: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the signals, shape (history, signal, time), and the current and future wear, shape (2, history)."""
    steps = BURN_IN_STEPS + window + HORIZON_STEPS
    throttle = lfilter([np.sqrt(1 - 0.93**2)], [1, -0.93], rng.normal(size=(count, steps)))
    wear = lfilter([1], [1, -0.995], 0.012 * throttle + 0.05 * rng.normal(size=(count, steps)))
    temperature = 3 + lfilter([0, 0.3], [1, -0.7], throttle) + 0.15 * rng.normal(size=(count, steps))
    # The stable mechanism: the vibration's autocorrelation increases with wear, and its variance remains 1.
    memory, vibration = 0.9 * np.tanh(wear[:, BURN_IN_STEPS - 1 :]), [rng.normal(size=count)]
    for coefficient in memory.T[1 : 1 + window]:
        vibration.append(coefficient * vibration[-1] + np.sqrt(1 - coefficient**2) * rng.normal(size=count))
    observed = slice(BURN_IN_STEPS, BURN_IN_STEPS + window)
    signals = np.stack([np.transpose(vibration[1:]), temperature[:, observed], throttle[:, observed]], axis=1)
    return mask_random_steps(signals, 0.03, rng), wear[:, [observed.stop - 1, -1]].T


def _add_shortcut(clean: Array, name: str, rng: np.random.Generator) -> Array:
    x, time = clean.copy(), np.arange(clean.shape[2])
    temperature, throttle = x[:, 1], x[:, 2]
    match name:
        case "sensor-id":
            temperature += draw_sensor_artifact(temperature.shape, 0.5, 0.4, rng)
        case "cadence":
            temperature[:, time[::-1] % 4 > 0] = np.nan
        case "site-scale":
            x[:, :2] *= 2
        case "post-event-leak":
            # The operator's reaction to the future regime is logged too early.
            throttle[:, -3:] -= 2.5
        case "calendar":
            temperature += 4 * (time / len(time) - 0.5)
    return x
