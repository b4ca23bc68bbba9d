"""Builds a task of the study from its name."""

import xarray as xr

from dynaprobe.studies.expansion.activity import build_activity_shortcut_task, build_activity_task
from dynaprobe.studies.expansion.air_quality import build_air_quality_shortcut_task, build_air_quality_task
from dynaprobe.studies.expansion.catalog import DATASET_BY_TASK
from dynaprobe.studies.expansion.simulator import build_simulator_task
from dynaprobe.studies.expansion.synthetic import build_synthetic_task
from dynaprobe.studies.expansion.task import ExpansionTask

TASK_BUILDERS = {
    "synthetic": build_synthetic_task,
    "activity": build_activity_task,
    "air": build_air_quality_task,
    "activity-shortcut": build_activity_shortcut_task,
    "air-shortcut": build_air_quality_shortcut_task,
    "simulator": build_simulator_task,
}


def build_seeded_tasks(dataset: xr.Dataset, name: str, seed: int, seeds: int) -> list[ExpansionTask]:
    """Return the task `name` for each of `seeds` seed indices. `dataset` is the one in DATASET_BY_TASK."""
    return [
        TASK_BUILDERS[DATASET_BY_TASK[name]](dataset, name, seed, seed_index) for seed_index in range(seeds)
    ]
