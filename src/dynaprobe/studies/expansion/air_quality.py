"""Stage 2b: predict the change in Beijing's log PM2.5 over the next six hours."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.studies.expansion.datasets import build_window_dataset, mask_random_steps, sample_rows
from dynaprobe.studies.expansion.extractors import CONTEXT, WindowConcept
from dynaprobe.studies.expansion.shortcuts import add_shortcut, build_shortcut_dataset
from dynaprobe.studies.expansion.task import ExpansionTask

SIGNALS = {"PM2.5": "log PM2.5", "WSPM": "wind speed", "DEWP": "dew point"}
TEST_ENVIRONMENTS = (
    "held-out weeks",
    "held-out station",
    "held-out period",
    "high pollution",
    "held-out season",
)
HORIZON_HOURS, HOURS_PER_WEEK, HELD_OUT_STATION_COUNT, SUMMER_MONTHS = 6, 168, 2, (6, 7, 8)
# The thresholds of China's air quality index for polluted and heavily polluted air, in log(1 + µg/m³).
POLLUTED_THRESHOLD, HEAVY_THRESHOLD = np.log1p(75), np.log1p(150)


def build_air_quality_dataset(
    stations: Mapping[str, xr.DataArray], seed: int, window: int, windows: int, shortcut: bool = False
) -> xr.Dataset:
    """Cut windows of `window` hours from the stations, and extract their concepts.

    Stations are correlated, so no test environment shares a week with training at any station. The last
    HELD_OUT_STATION_COUNT stations are held out. With `shortcut`, the windows are followed by copies that have a
    sensor artifact in the dew point.
    """
    rng, calendar = create_random_stream(seed, "expansion", "air"), next(iter(stations.values()))["time"]
    values = np.stack([record.sel(channel=list(SIGNALS)).values.T for record in stations.values()])
    values[:, 0] = np.log1p(values[:, 0])
    split, hours = calendar["split"].values, np.arange(window - 1, len(calendar) - HORIZON_HOURS)
    start, stop = hours - window + 1, hours + HORIZON_HOURS
    hours = hours[(start // HOURS_PER_WEEK == stop // HOURS_PER_WEEK) & (split[start] == split[stop])]
    station, hour = (grid.ravel() for grid in np.meshgrid(np.arange(len(stations)), hours, indexing="ij"))
    observed_fraction = (
        np.lib.stride_tricks.sliding_window_view(np.isfinite(values), window, 2).mean(axis=3).min(axis=1)
    )
    current, future = values[station, 0, hour], values[station, 0, hour + HORIZON_HOURS]
    usable = (observed_fraction[station, hour - window + 1] >= 0.75) & np.isfinite(current + future)
    month, week = calendar.dt.month.values, hour // HOURS_PER_WEEK
    partition = _assign_partitions(
        split[hour],
        held_out_station=station >= len(stations) - HELD_OUT_STATION_COUNT,
        held_out_week=week % 4 == 0,
        summer=np.isin(month[week * HOURS_PER_WEEK], SUMMER_MONTHS),
        heavy=current > HEAVY_THRESHOLD,
    )
    sizes = {"pool": 2 * windows, "validation": windows} | dict.fromkeys(TEST_ENVIRONMENTS, windows // 2)
    rows_by_partition = {
        name: sample_rows(size, np.flatnonzero(usable & (partition == name)), rng)
        for name, size in sizes.items()
    }
    rows_by_partition["gaps"] = rows_by_partition[TEST_ENVIRONMENTS[0]]
    rows, partition = (
        np.concatenate(list(rows_by_partition.values())),
        np.repeat(list(rows_by_partition), list(map(len, rows_by_partition.values()))),
    )
    station, hour = station[rows], hour[rows]
    x = values[station[:, None], :, hour[:, None] - np.arange(window)[::-1]].swapaxes(1, 2)
    x[partition == "gaps"] = mask_random_steps(x[partition == "gaps"], 0.3, rng)
    extra_concepts = [
        WindowConcept(f"at {name}", CONTEXT, station == index) for index, name in enumerate(stations)
    ]
    for name, phase in {
        "hour": calendar.dt.hour.values / 24,
        "season": calendar.dt.dayofyear.values / 365,
    }.items():
        extra_concepts += [
            WindowConcept(f"{name} {function.__name__}", CONTEXT, function(2 * np.pi * phase[hour]))
            for function in (np.sin, np.cos)
        ]
    build = (
        partial(build_shortcut_dataset, signal="dew point", seed=seed) if shortcut else build_window_dataset
    )
    dataset = build(
        dict(zip(SIGNALS.values(), x.swapaxes(0, 1), strict=True)),
        extra_concepts=extra_concepts,
        types=dict.fromkeys(("wind speed", "dew point"), "exogenous variable"),
        thresholds={"log PM2.5": POLLUTED_THRESHOLD},
        labels={
            "part": partition,
            "station": station,
            "hour": hour,
            "pollution": np.stack([current, future], axis=1)[rows],
        },
    )
    return dataset.assign_attrs(stations=", ".join(stations))


def build_air_quality_task(dataset: xr.Dataset, name: str, seed: int, seed_index: int) -> ExpansionTask:
    """Split the pooled weeks into training (4/5) and refit (1/5) for one seed."""
    rng, partition, week = (
        create_random_stream(seed, name, seed_index),
        dataset["part"].values,
        dataset["hour"].values // HOURS_PER_WEEK,
    )
    rows = {label: np.flatnonzero(partition == label) for label in np.unique(partition)}
    pollution, size = dataset["pollution"].values, len(rows["pool"]) // 2
    weeks = rng.permutation(np.unique(week[rows["pool"]]))
    is_refit = np.isin(week[rows["pool"]], weeks[: len(weeks) // 5])
    regime, future_regime = np.digitize(pollution, (POLLUTED_THRESHOLD, HEAVY_THRESHOLD), right=True).T
    return ExpansionTask(
        "values",
        np.diff(pollution),
        train=sample_rows(size, rows["pool"][~is_refit], rng),
        validation=rows["validation"],
        refit=sample_rows(size // 4, rows["pool"][is_refit], rng),
        tests={label: rows[label] for label in TEST_ENVIRONMENTS},
        units=week,
        groups=3 * dataset["station"].values + regime,
        regimes=regime,
        rare=np.diff(pollution)[:, 0] > np.log(3),
        paired_rows={"nuisance": (rows[TEST_ENVIRONMENTS[0]], rows["gaps"])},
        transition=regime != future_regime,
        precursor=future_regime > regime,
    )


def build_air_quality_shortcut_task(
    dataset: xr.Dataset, name: str, seed: int, seed_index: int
) -> ExpansionTask:
    """Return the task "air-quality" with a shortcut which indicates that PM2.5 will rise."""
    originals = dataset.head(window=dataset.sizes["window"] // 2)
    task = build_air_quality_task(originals, "air-quality", seed, seed_index)
    return add_shortcut(task, task.targets[:, 0] > 0, name, seed, seed_index)


def _assign_partitions(
    split: Array, *, held_out_station: Array, held_out_week: Array, summer: Array, heavy: Array
) -> Array:
    """Return each window's partition, or "" if it differs from the training data in more than one condition."""
    difference_count = sum(mask.astype(int) for mask in (held_out_station, summer, heavy, split != "train"))
    unseen = (split == "train") & held_out_week
    masks = {
        "pool": (difference_count == 0) & ~held_out_week,
        "validation": (difference_count == 1) & (split == "validation"),
        TEST_ENVIRONMENTS[0]: (difference_count == 0) & unseen,
        TEST_ENVIRONMENTS[1]: (difference_count == 1) & unseen & held_out_station,
        TEST_ENVIRONMENTS[2]: (difference_count == 1) & (split == "test"),
        TEST_ENVIRONMENTS[3]: (difference_count == 1) & unseen & heavy,
        TEST_ENVIRONMENTS[4]: (difference_count == 1) & summer,
    }
    return np.select(list(masks.values()), list(masks), "")
