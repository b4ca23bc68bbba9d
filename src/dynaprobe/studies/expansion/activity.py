"""Stage 2a: classify an older person's activity at the end of a window of wearable sensor readings."""

from functools import partial

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.series.activity import ACTIVITIES
from dynaprobe.studies.expansion.datasets import build_window_dataset, mask_random_steps, sample_rows
from dynaprobe.studies.expansion.extractors import CONTEXT, QUALITY, SENSITIVE, WindowConcept
from dynaprobe.studies.expansion.shortcuts import add_shortcut, build_shortcut_dataset
from dynaprobe.studies.expansion.task import ExpansionTask

SIGNALS = ("frontal", "vertical", "lateral", "signal")
TEST_ENVIRONMENTS = ("held-out trials", "held-out room", "thinned cadence", "added missingness")
# A window is a transition if its activity changes within this number of readings.
TRANSITION_STEPS = 8
MISSING_FRACTION = 0.5


def build_activity_dataset(
    readings: xr.Dataset, seed: int, window: int, windows: int, shortcut: bool = False
) -> xr.Dataset:
    """Cut windows of `window` readings from the trials, and extract their concepts.

    No window crosses a trial boundary. Each trial contributes at most `windows // 80` windows per activity,
    because lying is far more frequent than the other activities. With `shortcut`, the windows are followed by
    copies that have a sensor artifact in the signal strength.
    """
    rng, trial = create_random_stream(seed, "expansion", "activity"), readings["trial"].values
    columns = dict(zip(readings["column"].values, readings["value"].values.T, strict=True))
    activity, room = columns["activity"].astype(int) - 1, readings["room"].values
    trial_start, trial_end = np.searchsorted(trial, trial), np.searchsorted(trial, trial, side="right") - 1
    usable = np.flatnonzero(np.arange(len(trial)) - trial_start >= window - 1)
    cells = trial[usable] * len(ACTIVITIES) + activity[usable]
    ends = np.concatenate(
        [sample_rows(windows // 80, usable[cells == cell], rng) for cell in np.unique(cells)]
    )
    partition = np.where(
        room[ends] == 2, TEST_ENVIRONMENTS[1], np.where(trial[ends] % 4 == 0, TEST_ENVIRONMENTS[0], "pool")
    )
    held_out = ends[partition == TEST_ENVIRONMENTS[0]]
    partition = np.concatenate([partition, np.repeat(TEST_ENVIRONMENTS[2:], len(held_out))])
    ends = np.concatenate([ends, held_out, held_out])

    samples = (
        ends[:, None] - np.where(partition == TEST_ENVIRONMENTS[2], 2, 1)[:, None] * np.arange(window)[::-1]
    )
    inside = samples >= trial_start[ends, None]
    samples = np.maximum(samples, trial_start[ends, None])
    x = np.where(inside[:, None], np.stack([columns[name][samples] for name in SIGNALS], axis=1), np.nan)
    x[partition == TEST_ENVIRONMENTS[3]] = mask_random_steps(
        x[partition == TEST_ENVIRONMENTS[3]], MISSING_FRACTION, rng
    )
    observed, seconds = ~np.isnan(x[:, 0]), columns["seconds"][samples]
    extra_concepts = [
        WindowConcept(
            "log seconds per reading", QUALITY, np.log(0.01 + np.ptp(seconds, axis=1) / observed.sum(axis=1))
        ),
        WindowConcept("female", SENSITIVE, readings["female"].values[ends]),
    ]
    for antenna in range(1, 5):
        is_antenna = columns["antenna"][samples] == antenna
        extra_concepts.append(WindowConcept(f"antenna {antenna} now", CONTEXT, is_antenna[:, -1]))
        extra_concepts.append(
            WindowConcept(f"antenna {antenna} share", CONTEXT, is_antenna.mean(axis=1, where=observed))
        )
    labels = {
        "part": partition,
        "trial": trial[ends],
        "activity": activity[ends],
        "antenna": columns["antenna"][ends].astype(int),
        "earlier_activity": activity[np.maximum(ends - TRANSITION_STEPS, trial_start[ends])],
        "later_activity": activity[np.minimum(ends + TRANSITION_STEPS, trial_end[ends])],
    }
    signals = dict(zip(SIGNALS, x.swapaxes(0, 1), strict=True))
    build = partial(build_shortcut_dataset, signal="signal", seed=seed) if shortcut else build_window_dataset
    # A vertical acceleration below 0.5 g means that the trunk is closer to horizontal than to upright.
    dataset = build(signals, extra_concepts=extra_concepts, thresholds={"vertical": 0.5}, labels=labels)
    return dataset.assign_attrs(credit=readings.attrs["credit"])


def build_activity_task(dataset: xr.Dataset, name: str, seed: int, seed_index: int) -> ExpansionTask:
    """Split the pooled trials into training (3/5), validation (1/5) and refit (1/5) for one seed."""
    partition, trial, activity = (dataset[label].values for label in ("part", "trial", "activity"))
    trials = create_random_stream(seed, name, seed_index).permutation(np.unique(trial[partition == "pool"]))
    fold_size = len(trials) // 5
    tests = {label: np.flatnonzero(partition == label) for label in TEST_ENVIRONMENTS}

    def select_windows(selected_trials: Array) -> Array:
        return np.flatnonzero(np.isin(trial, selected_trials))

    return ExpansionTask(
        "classes",
        activity,
        train=select_windows(trials[2 * fold_size :]),
        validation=select_windows(trials[:fold_size]),
        refit=select_windows(trials[fold_size : 2 * fold_size]),
        tests=tests,
        units=trial,
        groups=dataset["antenna"].values,
        regimes=activity,
        rare=activity == ACTIVITIES.index("walking"),
        paired_rows={"nuisance": (tests[TEST_ENVIRONMENTS[0]], tests[TEST_ENVIRONMENTS[3]])},
        transition=activity != dataset["earlier_activity"].values,
        precursor=activity != dataset["later_activity"].values,
    )


def build_activity_shortcut_task(dataset: xr.Dataset, name: str, seed: int, seed_index: int) -> ExpansionTask:
    """Return the task "activity" with a shortcut which indicates that the person is out of bed."""
    task = build_activity_task(
        dataset.head(window=dataset.sizes["window"] // 2), "activity", seed, seed_index
    )
    is_out_of_bed = np.isin(task.targets, [ACTIVITIES.index("on chair"), ACTIVITIES.index("walking")])
    return add_shortcut(task, is_out_of_bed, name, seed, seed_index)
