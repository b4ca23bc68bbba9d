"""Download, check and load a data set."""

import logging
from pathlib import Path
from typing import Any, Unpack

import pooch
import xarray as xr

from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.series.datasets import DATASETS, Download, PublicDataset
from dynaprobe.series.io.options import PANEL_OPTIONS, PanelArguments
from dynaprobe.series.io.reading import read_panel, read_series
from dynaprobe.series.panel import Panel
from dynaprobe.series.splits import assign_splits

TIMEOUT_SECONDS = 30


def verify_file(dataset: PublicDataset, path: str | Path) -> None:
    """Raise an error if `path` is missing, or is not the published file."""
    path = Path(path)
    path_hint = 'To use another file, name its path in "datasets".'
    if not path.is_file():
        file_names = ", ".join(sorted(file.name for file in path.parent.glob("*.csv"))) or "none"
        listing = (
            f"CSV files there: {file_names}" if path.parent.is_dir() else "That directory does not exist"
        )
        raise DynaprobeError(
            f"{dataset.name} needs {path.name}, which is not in {path.parent}. {listing}. "
            f'Save {dataset.url} there, or unset "data_dir" to download it. {path_hint}'
        )
    try:
        checksum = pooch.file_hash(str(path))
    except OSError as error:
        raise DynaprobeError(f"{path} cannot be opened: {error.strerror}. Check its permissions.") from None
    if checksum != dataset.sha256:
        raise DynaprobeError(
            f"{path} is not the published {dataset.name} file: its SHA-256 checksum is {checksum}, not "
            f"{dataset.sha256}. It was truncated or edited. Replace it with {dataset.url}. {path_hint}"
        )


def download(dataset: Download, target: Path) -> None:
    """Download the file to `target`, which appears only once it is complete and its checksum matches."""
    pooch.get_logger().setLevel(logging.WARNING)
    try:
        pooch.retrieve(
            dataset.url,
            known_hash=dataset.sha256 and f"sha256:{dataset.sha256}",
            fname=target.name,
            path=target.parent,
            downloader=pooch.HTTPDownloader(progressbar=True, timeout=TIMEOUT_SECONDS),
        )
    except (OSError, ValueError) as error:
        raise DynaprobeError(
            f"{dataset.name} could not be downloaded from {dataset.url}: {_describe_download_error(error)}. "
            f'Try again, or save the data as {dataset.file_name} in the directory that "data_dir" names.'
        ) from None


def _describe_download_error(error: OSError | ValueError) -> str:
    # pooch raises ValueError for a wrong checksum; requests' errors are OSErrors with no errno.
    if not isinstance(error, OSError):
        return "the file that arrived has the wrong checksum"
    if error.strerror:
        return f"it could not be saved ({error.strerror})"
    if (response := getattr(error, "response", None)) is not None:
        return f"the server answered {response.status_code} {response.reason}"
    return "the connection failed or was cut short"


def load_dataset(
    path: str | Path, public: str | None = None, **options: Unpack[PanelArguments]
) -> xr.DataArray:
    """Read a file's targets as (time, channel), with the coordinate `split`(time).

    Args:
        path: The file.
        public: The name of the public data set that the file is, if any.
        **options: The options of `read_panel`. They describe users' files, so only `missing` applies to a public one.
    """
    if public is not None:
        series = read_series(path, missing=_get_missing_codes(public, options))
        return assign_splits(series, DATASETS[public].split_rows).assign_attrs(credit=DATASETS[public].credit)
    if any(options.get(option) for option in PANEL_OPTIONS):
        return assign_splits(read_panel(path, **options).to_channels())
    reading: dict[str, Any] = {name: value for name, value in options.items() if name not in PANEL_OPTIONS}
    return assign_splits(read_series(path, **reading))


def load_panel(path: str | Path, public: str | None = None, **options: Unpack[PanelArguments]) -> Panel:
    """Read a file as a panel. The arguments are those of `load_dataset`."""
    if public is None:
        return read_panel(path, **options)
    return read_panel(path, missing=_get_missing_codes(public, options))


def _get_missing_codes(public: str, options: PanelArguments) -> tuple[str | float, ...]:
    if public not in DATASETS:
        raise build_unknown_name_error("data set", public, DATASETS)
    return *DATASETS[public].missing, *options.get("missing", ())
