"""Labeled series for probes and erasers: continuous parameters, or class labels."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from dynaprobe.analysis.user_datasets import build_user_probe_dataset
from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error

MAX_CLASS_COUNT = 64


def build_labeled_dataset(
    x: ArrayLike,
    values: ArrayLike | None,
    labels: ArrayLike | None,
    split_weights: Mapping[str, int],
    *,
    start: ArrayLike | None = None,
    group: ArrayLike | None = None,
) -> xr.Dataset:
    """Return the dataset of `build_user_probe_dataset`, for either `values` or class `labels`.

    With `labels`, shape (series,), `value` is one-hot, and the coordinate `label` holds the class of each column.
    """
    targets = np.asarray(labels if values is None else values)
    if len(split_weights) == 1:
        # One split needs no gaps, and detecting overlaps takes many times the memory of `x`.
        group = np.arange(len(np.atleast_1d(targets)))
        start = np.zeros_like(group)
    has_label_type = targets.ndim == 1 and pd.api.types.infer_dtype(targets) in ("string", "boolean")
    if values is not None and not has_label_type:
        return build_user_probe_dataset(x, values, split_weights, start=start, group=group)
    if targets.ndim != 1 or pd.isna(targets).any():
        raise DynaprobeError(
            f"labels must have shape (series,) and no missing entries; got shape {targets.shape}. "
            "Give one class label per series."
        )
    indices, classes = pd.factorize(targets, sort=True)
    if not 2 <= len(classes) <= MAX_CLASS_COUNT:
        raise DynaprobeError(
            f"labels must have 2 to {MAX_CLASS_COUNT} classes; got {len(classes)}. "
            "Pass a continuous target as values= instead."
        )
    one_hot = pd.DataFrame(np.eye(len(classes))[indices], columns=classes)
    dataset = build_user_probe_dataset(x, one_hot, split_weights, start=start, group=group)
    return dataset.assign_coords(label=("parameter", np.array(classes.tolist())))


def select_parameter(dataset: xr.Dataset, parameter: str | None) -> xr.Dataset:
    """Return `dataset` with only `parameter`, or with all parameters if that is None."""
    if parameter is None:
        return dataset
    if parameter not in (names := dataset["parameter"].values.tolist()):
        raise build_unknown_name_error("parameter", parameter, names)
    return dataset.sel(parameter=[parameter])


def read_split(dataset: xr.Dataset, split: str) -> tuple[Array, Array]:
    """Return the contexts, (series, time), and the targets, (series, parameter), of `split`."""
    is_selected = dataset["split"].values == split
    return dataset["context"].values[is_selected], dataset["value"].values[is_selected]
