"""The format version and attributes of result files. The workflow plans with this module, so it imports no xarray."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

# HDF5's locks fail on many cluster file systems, and each file has one writer anyway.
os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")

__lazy_modules__ = ["netCDF4"]
import netCDF4

from dynaprobe.core.checksums import has_checksum_mismatch
from dynaprobe.core.errors import DynaprobeError

FORMAT_VERSION = 1

PathLike = str | os.PathLike[str]


@contextmanager
def translate_read_errors(path: PathLike) -> Iterator[None]:
    """Turn a failure to open the result at `path` into a DynaprobeError."""
    try:
        yield
    except (OSError, ValueError) as error:
        raise DynaprobeError(
            f"{path} is missing or damaged ({error}). Delete it and make it again."
        ) from error


def verify_checksum(path: PathLike) -> None:
    with translate_read_errors(path):
        if has_checksum_mismatch(path):
            raise OSError("its checksum does not match its content")


def validate_format_version(path: PathLike, attributes: Mapping[Any, Any]) -> None:
    if (version := attributes.get("format_version")) != FORMAT_VERSION:
        raise DynaprobeError(
            f"{path} has format_version {version}; this release reads {FORMAT_VERSION}. "
            "Upgrade dynaprobe, or delete the file and make it again."
        )


def read_attributes(path: PathLike) -> dict[str, Any]:
    """Return the global attributes of a netCDF file without reading its variables."""
    with translate_read_errors(path), netCDF4.Dataset(path) as file:
        return {name: file.getncattr(name) for name in file.ncattrs()}
