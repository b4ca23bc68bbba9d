"""Chronological train, validation and test splits."""

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array

SPLITS = ("train", "validation", "test")


def compute_split_ends(size: int) -> tuple[int, int, int]:
    """Return the ends of 70/10/20 splits, rounded as in the long-horizon forecasting benchmarks."""
    return size * 7 // 10, size - size * 2 // 10, size


def get_split_names(indices: Array, ends: tuple[int, int, int]) -> Array:
    return np.array([*SPLITS, "unused"])[np.searchsorted(ends, indices, side="right")]


def assign_splits(series: xr.DataArray, file_rows: tuple[int, int, int] | None = None) -> xr.DataArray:
    """Add the coordinate `split`(time): 70/10/20, or ending at the given rows of the file."""
    size = series.sizes["time"]
    if file_rows is None:
        names = get_split_names(np.arange(size), compute_split_ends(size))
    else:
        # Published splits count repeated rows too, which the series no longer holds.
        names = get_split_names(series["row"].values, file_rows)
    return series.assign_coords(split=("time", names, {"long_name": "chronological split"}))
