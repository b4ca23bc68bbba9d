"""The dataset of multivariate windows: the encoder's inputs, the concepts and the labels."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.store import build_dataset
from dynaprobe.studies.expansion.extractors import WindowConcept, extract_window_concepts, forward_fill


def build_window_dataset(
    windows: Mapping[str, Array],
    *,
    extra_concepts: Sequence[WindowConcept] = (),
    types: Mapping[str, str] | None = None,
    thresholds: Mapping[str, float] | None = None,
    labels: Mapping[str, Array] | None = None,
) -> xr.Dataset:
    """Extract the concepts of the windows, and return them with the encoder's inputs.

    Args:
        windows: The signals by name, each of shape (window, time), with NaN for missing values.
        extra_concepts: Concepts that cannot be computed from the signals.
        types: The input type of each signal that is a typed input.
        thresholds: The threshold of each signal that has one.
        labels: Further variables to store, each with one row per window.
    """
    start_time = time.process_time()
    concepts = [*extract_window_concepts(windows, types or {}, thresholds or {}), *extra_concepts]
    seconds = time.process_time() - start_time
    if (most_frequent := Counter(concept.name for concept in concepts).most_common(1)[0])[1] > 1:
        raise DynaprobeError(f'Two concepts have the name "{most_frequent[0]}". Rename one.')
    x = forward_fill(np.stack(list(windows.values()), axis=1))
    # Models reject constant windows, so those are replaced by a unit impulse. `mean` still distinguishes them.
    signal_rows = np.where(np.ptp(x, axis=2, keepdims=True) > 0, x, np.eye(x.shape[2])[0]).reshape(
        -1, x.shape[2]
    )
    # Paired windows have most signals in common, so duplicates are encoded once.
    contexts, series_indices = np.unique(signal_rows, axis=0, return_inverse=True)
    variables = {
        "context": (("series", "time"), contexts, "distinct signal, with gaps filled from the past"),
        "series_of": (("window", "signal"), series_indices.reshape(x.shape[:2]), "row of context"),
        "mean": (("window", "signal"), x.mean(axis=2), "mean over the window"),
        "deviation": (
            ("window", "signal"),
            (x - x[..., :1]).std(axis=2),
            "standard deviation over the window",
        ),
        "concepts": (
            ("window", "concept"),
            np.column_stack([concept.values for concept in concepts]),
            "value of the concept",
        ),
        "channel": ("concept", [concept.channel for concept in concepts], "channel of the concept"),
        "input_type": ("concept", [concept.input_type for concept in concepts], "type of the input"),
        "side_input": (
            "concept",
            [False] * (len(concepts) - len(extra_concepts))
            + [bool(concept.input_type) for concept in extra_concepts],
            "whether this input is in no signal, and so joins the frozen state",
        ),
        "concept_seconds": ((), seconds / len(x), "processor seconds per window to extract the concepts"),
    }
    for name, values in (labels or {}).items():
        dims = ("window", *(f"{name}_{axis}" for axis in range(1, values.ndim)))
        variables[name] = (dims, values, name.replace("_", " "))
    return build_dataset(
        variables, {"signal": list(windows), "concept": [concept.name for concept in concepts]}
    )


def mask_random_steps(windows: Array, fraction: float, rng: np.random.Generator) -> Array:
    """Return `windows`, shape (window, ..., time), with each step but the last NaN with probability `fraction`."""
    missing = rng.random((len(windows), *[1] * (windows.ndim - 2), windows.shape[-1])) < fraction
    missing[..., -1] = False
    return np.where(missing, np.nan, windows)


def sample_rows(count: int, rows: Array, rng: np.random.Generator) -> Array:
    """Return at most `count` of `rows`, drawn without replacement and sorted."""
    return np.sort(rng.permutation(rows)[:count])
