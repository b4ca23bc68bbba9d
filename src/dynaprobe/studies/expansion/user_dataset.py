"""Validates a user's windows and concepts, and converts them to a dataset."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.studies.expansion.datasets import build_window_dataset
from dynaprobe.studies.expansion.extractors import WindowConcept
from dynaprobe.studies.expansion.task import ExpansionTask

MIN_STEPS, MAX_WINDOWS = 16, 30_000


def validate_windows(windows: ArrayLike, name: str = "windows") -> Array:
    """Return `windows` as float64, shape (window, signal, time). Errors refer to the argument as `name`."""
    x = _to_float_array(windows, name)
    x = x[:, None] if x.ndim == 2 else x
    if x.ndim != 3 or not x.size or x.shape[2] < MIN_STEPS or len(x) > MAX_WINDOWS:
        raise DynaprobeError(
            f"{name} has shape {np.shape(windows)}. Give (window, time) or (window, signal, time), with at least "
            f"{MIN_STEPS} steps and at most {MAX_WINDOWS:,} windows."
        )
    if (is_invalid := np.any(np.isinf(x).any(axis=2) | np.isnan(x).all(axis=2), axis=1)).any():
        raise DynaprobeError(
            f"Row {is_invalid.argmax()} of {name} has an infinite value, or a signal with only NaN "
            f"({is_invalid.sum()} rows in total). Remove these windows."
        )
    return x


def build_user_dataset(
    x: Array, concepts: Sequence[WindowConcept], swapped: ArrayLike | None, tasks: Sequence[ExpansionTask]
) -> tuple[xr.Dataset, list[ExpansionTask]]:
    """Return the dataset of the windows `x`, and `tasks` extended to its rows.

    With `swapped`, the swapped versions of the in-distribution test windows are appended. They have the same
    targets and `concepts` as their originals.
    """
    window_count, test_rows = len(x), tasks[0].in_distribution_rows
    rows, paired_rows = np.arange(window_count), {}
    if swapped is not None:
        if (swapped_windows := validate_windows(swapped, "swapped")).shape != x.shape:
            raise DynaprobeError(
                f"swapped has shape {swapped_windows.shape}, and windows {x.shape}. Give both the same shape."
            )
        x, rows = np.concatenate([x, swapped_windows[test_rows]]), np.concatenate([rows, test_rows])
        paired_rows = {"swap": (test_rows, window_count + np.arange(len(test_rows)))}
    extra_concepts = []
    for concept in concepts:
        if not isinstance(concept, WindowConcept):
            raise DynaprobeError(
                f"concepts contains a {type(concept).__name__}. Give a list of dynaprobe.WindowConcept."
            )
        values = _to_float_array(concept.values, f'The concept "{concept.name}"')
        if values.shape != (window_count,) or not np.isfinite(values).all():
            raise DynaprobeError(
                f'The concept "{concept.name}" needs one finite number for each of {window_count} windows.'
            )
        extra_concepts.append(replace(concept, values=values[rows]))
    dataset = build_window_dataset(
        {f"signal {index}": x[:, index] for index in range(x.shape[1])}, extra_concepts=extra_concepts
    )
    window_fields = ("targets", "units", "groups", "regimes", "rare")
    return dataset, [
        replace(task, paired_rows=paired_rows, **{name: getattr(task, name)[rows] for name in window_fields})
        for task in tasks
    ]


def _to_float_array(values: ArrayLike, name: str) -> Array:
    try:
        return np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise DynaprobeError(f"{name} must be an array of numbers: {error}") from None
