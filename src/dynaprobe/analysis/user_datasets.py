"""Converts a user's arrays to datasets with the variables and splits that the laws' datasets have."""

from bisect import bisect_left
from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.windows import validate_windows
from dynaprobe.stats.overlaps import WindowPositions

MIN_SPLIT_SIZE = 4


def build_user_probe_dataset(
    x: ArrayLike,
    values: ArrayLike | pd.DataFrame | Mapping[str, ArrayLike],
    split_weights: Mapping[str, int],
    *,
    start: ArrayLike | None = None,
    group: ArrayLike | None = None,
) -> xr.Dataset:
    """Return a dataset for `probe_parameters`, with `context` (series, time) and `value` (series, parameter).

    Args:
        x: The windows, shape (series, context).
        values: The probe targets, shape (series,) or (series, parameter).
        split_weights: The relative size of each split, in time order.
        start: The index of each window's first sample in its record, shape (series,).
        group: The label of each window's record, shape (series,). See `WindowPositions.detect`.
    """
    context = _validate_series(x)
    table = pd.DataFrame(values.to_pandas() if isinstance(values, xr.DataArray) else values)
    targets = table.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if len(table) != len(context) or not np.isfinite(targets).all():
        raise DynaprobeError(
            f"Expected a row of finite values for each of the {len(context)} series; got shape {table.shape} "
            f"with {(~np.isfinite(targets)).sum()} that are not finite numbers."
        )
    variables = {"context": (("series", "time"), context), "value": (("series", "parameter"), targets)}
    dataset = xr.Dataset(variables, _build_parameter_coordinates(list(map(str, table.columns))))
    return _assign_splits(dataset, WindowPositions.detect(context, start=start, group=group), split_weights)


def build_user_pair_dataset(
    a: ArrayLike,
    b: ArrayLike,
    horizon: int,
    split_weights: Mapping[str, int],
    *,
    start: ArrayLike | None = None,
    group: ArrayLike | None = None,
) -> xr.Dataset:
    """Return a dataset of matched pairs with one parameter, "change", and one step.

    Args:
        a: The unchanged series, shape (series, context + horizon).
        b: The changed series, with the same shape.
        horizon: The number of final steps that are the true future.
        split_weights: The relative size of each split, in time order.
        start: The index of each series' first sample in its record, shape (series,).
        group: The label of each series' record, shape (series,). See `WindowPositions.detect`.
    """
    a, b = _validate_series(a), _validate_series(b)
    if a.shape != b.shape or a.shape[1] < horizon + 2:
        raise DynaprobeError(
            f"Expected two arrays of one shape, (series, context + horizon {horizon}); got {a.shape} and {b.shape}."
        )
    pair_dims = ("parameter", "step", "series")
    variables = {
        "context": (("series", "time"), a[:, :-horizon]),
        "context_b": ((*pair_dims, "time"), b[None, None, :, :-horizon]),
        "reference": ((*pair_dims, "horizon"), (b - a)[None, None, :, -horizon:]),
        "deviation": ("series", a[:, :-horizon].std(axis=1)),
        "delta": (pair_dims[:2], [[np.nan]]),
    }
    dataset = xr.Dataset(variables, _build_parameter_coordinates(["change"]))
    return _assign_splits(dataset, WindowPositions.detect(a, start=start, group=group), split_weights)


def _validate_series(x: ArrayLike) -> Array:
    return validate_windows(
        x.transpose(..., "time") if isinstance(x, xr.DataArray) and "time" in x.dims else x
    )


def _build_parameter_coordinates(names: list[str]) -> xr.Coordinates:
    return xr.Coordinates({"parameter": names, "parameter_name": ("parameter", names)})


def _assign_splits(
    dataset: xr.Dataset, positions: WindowPositions, split_weights: Mapping[str, int]
) -> xr.Dataset:
    """Split the rows in time order, and drop those that overlap a later split. `row` holds the input indices."""
    row_count, split_names = dataset.sizes["series"], ", ".join(split_weights)
    sizes = _compute_split_sizes(row_count, split_weights)
    if sizes.min() < MIN_SPLIT_SIZE:
        min_row_count = -(-MIN_SPLIT_SIZE * sum(split_weights.values()) // min(split_weights.values()))
        raise DynaprobeError(
            f"{row_count} series are too few for the splits {split_names}. Give at least {min_row_count}."
        )
    if not positions.overlap:
        return dataset.assign(row=("series", np.arange(row_count))).assign_coords(
            split=("series", np.repeat(list(split_weights), sizes))
        )
    if not np.ptp(positions.starts):
        raise DynaprobeError(
            f"These {row_count} series are one series up to level and scale, or are all in one group, so the splits "
            f"{split_names} would not be independent. Give series that differ in their noise or shape, or give the "
            "position of each window as start=."
        )

    def is_infeasible(total: int) -> bool:
        return not _select_disjoint_splits(positions, _compute_split_sizes(total, split_weights))

    # All splits shrink to make room for the gaps, so that they keep their proportions.
    retained_count = bisect_left(range(1, row_count + 1), True, key=is_infeasible)
    sizes = _compute_split_sizes(retained_count, split_weights)
    if sizes.min() < MIN_SPLIT_SIZE:
        raise DynaprobeError(
            f"These {row_count} series overlap so much that the splits {split_names} would share samples, which leaks "
            f"test data into training. Splits need a gap of {positions.width} steps, so cut the series from a longer "
            "record. If you gave group= alone, give more groups or add start=."
        )
    split_rows = _select_disjoint_splits(positions, sizes)
    rows = np.concatenate(split_rows)
    notes = f"The series overlap. {row_count - retained_count} of {row_count} are left out, as gaps between splits."
    return (
        dataset.isel(series=rows)
        .assign(
            row=("series", rows),
            start=("series", positions.starts[rows]),
            time_block=("series", np.concatenate([positions.assign_blocks(split) for split in split_rows])),
        )
        .assign_coords(split=("series", np.repeat(list(split_weights), sizes)))
        .assign_attrs(notes=notes)
    )


def _compute_split_sizes(total: int, split_weights: Mapping[str, int]) -> Array:
    return np.diff(np.cumsum([0, *split_weights.values()]) * total // sum(split_weights.values()))


def _select_disjoint_splits(positions: WindowPositions, sizes: Array) -> list[Array]:
    """Return each split's rows, filled from the last split backward, or [] if too few disjoint rows remain."""
    available, splits = positions.order, list[Array]()
    for size in sizes[::-1]:
        if size > len(available):
            return []
        earlier, split = np.split(available, [len(available) - size])
        available, splits = positions.select_disjoint_rows(earlier, split), [split, *splits]
    return splits
