"""Convert pandas, Arrow, polars and xarray objects, tensors and arrays to a DataFrame."""

import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.options import ReadingOptions, check_size
from dynaprobe.series.io.patterns import (
    TIME_NAMES,
    canonicalize_name,
    format_names,
    is_value_name,
    normalize_name,
)
from dynaprobe.series.time_axis import TimeAxis


def convert_object(data: object, options: ReadingOptions, notes: list[str]) -> pd.DataFrame:
    """Return `data` as a table whose index counts rows from 1. `attrs["index"]` names former index levels."""
    if isinstance(data, xr.DataArray | xr.Dataset):
        return convert_xarray(data, options, notes)
    if isinstance(data, pd.DataFrame | pd.Series):
        return convert_pandas(data)
    if isinstance(data, pa.Table):
        return convert_arrow(data)
    if hasattr(data, "__arrow_c_stream__"):
        stream = pa.chunked_array(data)
        if pa.types.is_struct(stream.type):
            return convert_arrow(pa.Table.from_struct_array(stream))
        return convert_arrow(pa.table({getattr(data, "name", "") or "value": stream}))
    if isinstance(data, np.ndarray) and data.dtype.names and data.ndim == 1:
        return convert_pandas(pd.DataFrame(data))
    # Converting a table as an array would discard its column names, and turn times and identifiers into values.
    if isinstance(data, Mapping) or any(hasattr(type(data), name) for name in ("columns", "column_names")):
        raise DynaprobeError(
            f"A {type(data).__name__} is not a supported table. Convert it to a pandas or polars DataFrame, or to "
            "an Arrow table."
        )
    return _convert_array(data)


def _replace_string_views(data_type: pa.DataType) -> pa.DataType:
    """Return a type that converts to pandas. The lists of string views that polars exports do not."""
    if pa.types.is_list(data_type) or pa.types.is_large_list(data_type):
        return pa.large_list(_replace_string_views(data_type.value_type))
    return pa.large_string() if pa.types.is_string_view(data_type) else data_type


def convert_arrow(table: pa.Table) -> pd.DataFrame:
    fields = [field.with_type(_replace_string_views(field.type)) for field in table.schema]
    table = table.cast(pa.schema(fields, table.schema.metadata))
    return convert_pandas(table.to_pandas(date_as_object=False, split_blocks=True))


def convert_pandas(data: pd.DataFrame | pd.Series) -> pd.DataFrame:
    table = data.to_frame("value" if data.name is None else data.name) if data.ndim == 1 else data
    table = table.set_axis([join_name(name) for name in table.columns], axis="columns")
    table.attrs = {}
    numeric = (name for name, dtype in table.dtypes.items() if dtype.kind in "iuf")
    check_size(len(table) * sum(map(is_value_name, numeric)))
    # An unnamed index of integers only numbers the rows.
    if table.index.names != [None] or not pd.api.types.is_integer_dtype(table.index):
        default_name = "time" if table.index.dtype.kind in "fm" else ""
        names = [default_name if name is None else join_name(name) for name in table.index.names]
        is_redundant = set(names) <= set(table.columns)
        table = table.reset_index(names=names, allow_duplicates=True, drop=is_redundant)
        table.attrs["index"] = [] if is_redundant else deduplicate_names(names)
    return table.set_axis(pd.RangeIndex(1, len(table) + 1, name="row"))


def _convert_array(data: object) -> pd.DataFrame:
    try:
        values = np.ma.asarray(_detach_tensors(data))
        values = values.astype(float) if values.dtype.kind not in "Mmc" else np.ma.zeros(())
    except (TypeError, ValueError):
        values = np.ma.zeros(())
    if values.ndim not in (1, 2):
        raise DynaprobeError(
            f"The {type(data).__name__} does not hold real numbers of shape (time,) or (time, channel). "
            "Pass such an array, a path, or a pandas, polars, Arrow or xarray object."
        )
    return convert_pandas(pd.DataFrame(values.filled(np.nan)))


def _detach_tensors(data: object) -> object:
    """Return a torch tensor, or a list of tensors, as NumPy arrays, whatever the device, dtype and autograd state."""
    if isinstance(data, list | tuple) and data and hasattr(data[0], "detach"):
        return list(map(_detach_tensors, data))
    if not hasattr(data, "detach"):
        return data
    tensor = data.detach().cpu()
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy()


def convert_xarray(
    data: xr.DataArray | xr.Dataset, options: ReadingOptions, notes: list[str]
) -> pd.DataFrame:
    """Return a column for each variable and each combination of its other coordinates."""
    if isinstance(data, xr.DataArray):
        data = data.to_dataset(name="value" if data.name is None or data.name in data.coords else data.name)
    time = _find_time_dimension(data, options)
    bounds = data[time].attrs.get("bounds")
    arrays = {name: array for name, array in data.items() if time in array.dims and name != bounds}
    if remaining_names := [str(name) for name in data if name not in arrays]:
        notes.append(f"Left out variables that are not series in time: {format_names(remaining_names)}.")
    if not arrays:
        raise DynaprobeError(
            f'No variable has the dimension "{time}". Name the time dimension in "time_column".'
        )
    check_size(sum(array.size for array in arrays.values()))
    tables = []
    for name, array in arrays.items():
        dimensions = [dimension for dimension in array.dims if dimension != time]
        coordinates = [array[dimension].values for dimension in dimensions]
        labels = pd.MultiIndex.from_product(coordinates) if dimensions else [()]
        prefix = (name,) if len(arrays) > 1 or not dimensions else ()
        values = array.transpose(time, ...).values.reshape(
            array.sizes[time], math.prod(map(len, coordinates))
        )
        tables.append(pd.DataFrame(values, columns=[join_name(prefix + label) for label in labels]))
    table = pd.concat(tables, axis="columns")
    if time in data.coords:
        # A result of `read_series` keeps the source's local times.
        has_clock = time == "time" and "clock" in data.coords
        times = TimeAxis.from_xarray(data).to_source_index() if has_clock else data.indexes[time]
        if isinstance(times, xr.CFTimeIndex):
            notes.append("Its calendar is not the standard one, so time is counted in days from the start.")
            times = pd.Index((times.asi8 - times.asi8[0]) / 86_400e6)
        table.index = times.rename(time if options.time_column else "time")
    return convert_pandas(table)


def _find_time_dimension(data: xr.Dataset, options: ReadingOptions) -> Hashable:
    dimensions = [dimension for array in data.values() for dimension in array.dims]
    if not dimensions:
        raise DynaprobeError("It holds no array. Pass a variable with a time dimension.")

    def rank_dimension(dimension: Hashable) -> tuple[bool, ...]:
        name = str(dimension)
        return (
            name in options.time_column,
            data[dimension].dtype.kind == "M",
            canonicalize_name(name) in TIME_NAMES,
        )

    return max(dimensions, key=rank_dimension)


def join_name(name: Hashable) -> str:
    """Return a column label as a string, with the levels of a tuple joined by "/"."""
    return "/".join(str(level) for level in name if str(level)) if isinstance(name, tuple) else str(name)


def deduplicate_names(names: Sequence[str]) -> list[str]:
    """Normalize `names`, number the empty ones by position, and add "(2)", "(3)", ... to repeated ones."""
    repeat_counts: Counter[str] = Counter()
    distinct: dict[str, None] = {}
    for index, name in enumerate(names):
        candidate = name = normalize_name(name) or f"column {index + 1}"
        while candidate in distinct:
            repeat_counts[name] += 1
            candidate = f"{name} ({repeat_counts[name] + 1})"
        distinct[candidate] = None
    return list(distinct)
