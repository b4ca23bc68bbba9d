"""Result files: labelled netCDF with a checksum, written atomically."""

import errno
import glob
import json
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import netCDF4
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.core.checksums import append_checksum
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.result_format import (
    FORMAT_VERSION,
    PathLike,
    translate_read_errors,
    validate_format_version,
    verify_checksum,
)

# Nanoseconds, the default unit, cover only the years 1678 to 2262. Times that need them still get them.
TIME_DECODER = xr.coders.CFDatetimeCoder(time_unit="us")


@contextmanager
def replace_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block raises no exception."""
    target = Path(path)
    # A killed run's job may still be writing, so no two writers share a name.
    temporary_path = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        for stale_path in target.parent.glob(f".{glob.escape(target.name)}.????????.partial"):
            stale_path.unlink(missing_ok=True)
        yield temporary_path
        temporary_path.replace(target)
    except OSError as error:
        raise DynaprobeError(f"Cannot write {target}{_describe_write_error(target, error)}") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def _describe_write_error(target: Path, error: OSError) -> str:
    # The netCDF library reports a full disk as a failure of its own, or as a lack of permission.
    if error.errno == errno.ENOSPC or (
        target.parent.is_dir() and shutil.disk_usage(target.parent).free < 1 << 20
    ):
        return ": the disk is full. Free some space, and run the same command again."
    return f" ({error.strerror or error}). Check your permissions and your disk quota."


@contextmanager
def create_result(dataset: xr.Dataset, path: PathLike) -> Iterator[netCDF4.Dataset]:
    """Write `dataset`, and hold the file open for variables that are too large to keep in memory."""
    with replace_atomically(path) as temporary_path:
        try:
            dataset.drop_encoding().assign_attrs(format_version=FORMAT_VERSION).to_netcdf(
                temporary_path, engine="netcdf4"
            )
            with netCDF4.Dataset(temporary_path, "a") as file:
                yield file
            append_checksum(temporary_path)
        except RuntimeError as error:
            # The netCDF library reports a full disk this way.
            if str(error).startswith("NetCDF"):
                raise OSError(str(error)) from error
            raise


def write_result(dataset: xr.Dataset, path: PathLike) -> None:
    with create_result(dataset, path):
        pass


def open_result(path: PathLike) -> xr.Dataset:
    """Open a result; its values load on first use."""
    verify_checksum(path)
    with translate_read_errors(path):
        dataset = xr.open_dataset(path, engine="netcdf4", cache=False, decode_times=TIME_DECODER)
    validate_format_version(path, dataset.attrs)
    return dataset


def get_recorded_settings(result: xr.Dataset) -> dict[str, Any]:
    return json.loads(result.attrs.get("settings", "{}"))


def build_dataset(
    variables: Mapping[str, Any],
    coords: Mapping[str, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Return a data set. Each tuple in `variables` and `coords` is (dimensions, values, long name)."""

    def attach_long_names(entries: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: (*entry[:2], {"long_name": entry[2]}) if isinstance(entry, tuple) else entry
            for name, entry in entries.items()
        }

    return xr.Dataset(attach_long_names(variables), attach_long_names(coords or {}), attrs)


def pack_layers(kind: str, long_name: str, dims: tuple[str, ...], arrays: Mapping[str, Array]) -> xr.Dataset:
    """Store each layer as a variable `kind_0`, `kind_1`, … in the order of `layer`, since widths differ."""
    variables = {
        f"{kind}_{index}": ((*dims, f"width_{index}"), values, {"long_name": f"{long_name} {layer}"})
        for index, (layer, values) in enumerate(arrays.items())
    }
    return xr.Dataset(variables, coords={"layer": list(arrays)})


def unpack_layers(dataset: xr.Dataset, kind: str) -> dict[str, xr.DataArray]:
    """Return the variables that `pack_layers` stored, by layer name."""
    return {str(layer): dataset[f"{kind}_{index}"] for index, layer in enumerate(dataset["layer"].values)}


def append_features(
    file: netCDF4.Dataset,
    sizes: Mapping[Any, int],
    batches: Iterable[tuple[tuple[Any, ...], Mapping[str, Array]]],
) -> None:
    """Write the `features` variables to an open result. Each batch is (indexer, features by layer)."""
    for dim, size in sizes.items():
        if dim not in file.dimensions:
            file.createDimension(dim, size)
    for indexer, features in batches:
        for index, (layer, values) in enumerate(features.items()):
            if (name := f"features_{index}") not in file.variables:
                width = file.createDimension(f"width_{index}", values.shape[-1])
                variable = file.createVariable(name, "f4", (*sizes, width.name), fill_value=False)
                variable.long_name = f"mean over positions of {layer}"
            file[name][indexer] = values
