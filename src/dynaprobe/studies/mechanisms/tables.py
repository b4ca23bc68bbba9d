"""Stacks the results of several models as one table, and recovers each result from it."""

import json
from collections.abc import Mapping

import numpy as np
import xarray as xr

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.stats.intervals import attach_long_name

# The sizes and labels of these dimensions differ between models, so a table indexes them by position, as NAME_index.
RAGGED_DIMENSIONS = ("layer", "token", "head", "feature", "example")
SHARED_ATTRIBUTES = (
    *("kind", "law", "parameter", "pairs", "by", "method", "k", "step_count"),
    *("random_count", "series_count", "other_model", "forecast_method"),
)
MODEL_ATTRIBUTES = ("checkpoint", "revision", "site", "pair_count", "reason")
# The padding by the kind of data type. Floats are padded with NaN.
FILL_VALUES = {"U": "", "O": "", "T": "", "i": -1}


def stack_results(results: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Return `results`, given by model name, along the dimension "model".

    A model whose result has only the attribute `not_applicable` is listed in the attribute `skipped_models` instead.
    """
    reasons = {name: result.attrs.get("not_applicable") for name, result in results.items()}
    skipped = {name: reason for name, reason in reasons.items() if reason}
    applicable = {name: result for name, result in results.items() if name not in skipped}
    if not applicable:
        raise DynaprobeError(
            f"This analysis applies to none of {', '.join(results)}: {next(iter(skipped.values())).rstrip('.')}. "
            'Put a model with layers first in "models".'
        )
    rows = list(map(_index_by_position, applicable.values()))
    fill_values = {
        name: FILL_VALUES.get(variable.dtype.kind, np.nan) for row in rows for name, variable in row.items()
    }
    table = xr.concat(
        rows,
        "model",
        data_vars="all",
        coords="minimal",
        compat="override",
        join="outer",
        fill_value=fill_values,
    )
    first = next(iter(applicable.values()))
    table.attrs = {name: first.attrs[name] for name in SHARED_ATTRIBUTES if name in first.attrs}
    coordinates = {"model": ("model", list(applicable), {"long_name": "model"})} | {
        name: ("model", [result.attrs.get(name, "") for result in applicable.values()], {"long_name": name})
        for name in MODEL_ATTRIBUTES
        if any(name in result.attrs for result in applicable.values())
    }
    return table.assign_coords(coordinates).assign_attrs(skipped_models=json.dumps(skipped))


def list_results(table: xr.Dataset) -> list[xr.Dataset]:
    """Return each model's result as the Python API gives it. A `table` without a dimension "model" is one result."""
    if "model" not in table.dims:
        return [table]
    results = []
    for model in table["model"].values:
        row = table.sel(model=model)
        attributes = {name: row[name].item() for name in ("model", *MODEL_ATTRIBUTES) if name in row.coords}
        result = row.drop_vars(attributes).assign_attrs(attributes)
        for dimension in RAGGED_DIMENSIONS:
            if (index := f"{dimension}_index") in result.dims:
                result = result.isel({index: slice(result[f"{dimension}_count"].item())})
                result = result.drop_vars([index, f"{dimension}_count"]).swap_dims({index: dimension})
        results.append(result)
    return results


def describe_skipped_models(table: xr.Dataset) -> list[str]:
    """Return one sentence for each model that the table's analysis does not apply to."""
    skipped = json.loads(table.attrs.get("skipped_models", "{}"))
    return [f"Undefined for {name}: {reason.rstrip('.')}." for name, reason in skipped.items()]


def _index_by_position(result: xr.Dataset) -> xr.Dataset:
    for dimension in filter(result.dims.__contains__, RAGGED_DIMENSIONS):
        index, size = f"{dimension}_index", result.sizes[dimension]
        labels = [name for name, values in result.coords.items() if dimension in values.dims]
        result = result.assign_coords(
            {index: (dimension, np.arange(size), {"long_name": f"index of the {dimension}"})}
        )
        result = result.swap_dims({dimension: index}).reset_coords(labels)
        result[f"{dimension}_count"] = attach_long_name(
            xr.DataArray(size), f"number of {dimension}s before the padding"
        )
    return result
