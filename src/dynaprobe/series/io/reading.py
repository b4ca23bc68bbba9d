"""The public readers: `read_series` for a wide array, and `read_panel` for series with roles."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Unpack

import xarray as xr

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.observations import read_observations
from dynaprobe.series.io.options import (
    PANEL_OPTIONS,
    PanelArguments,
    ReadingArguments,
    SeriesSource,
    parse_options,
)
from dynaprobe.series.io.patterns import format_names
from dynaprobe.series.io.pivot import pivot_observations
from dynaprobe.series.io.regular_grid import build_panel, build_ungridded_panel
from dynaprobe.series.io.sources import load_stored_panel
from dynaprobe.series.panel import Panel


def read_series(source: SeriesSource, **options: Unpack[ReadingArguments]) -> xr.DataArray:
    """Read series as one array, oldest first, without inserting or interpolating anything.

    An option that is not set is inferred from the data. Where that is ambiguous, the error names the option.

    Args:
        source: The path of a CSV, TSV, Excel, Parquet, netCDF, JSON Lines or Monash .tsf file; a pandas, polars,
            Arrow or xarray object; a `Panel`; or an array or tensor of shape (time,) or (time, channel).
        missing: Additional codes for a missing value, such as 9999 or "error".
        valid_values: Numbers that are data, although they look like a code for a missing value.
        columns: The columns to read as channels.
        time_column: The column or columns that hold the time. With "none", the rows are taken as evenly spaced.
        id_column: The column or columns that identify the series of a long table, or "none" for a wide table.
        duplicates: How to merge rows with the same series and time: "sum", "mean", "first", "last", or "missing",
            which makes conflicting values missing.
        frequency: The step as a pandas alias, such as "h" or "MS", for a file that has only start times.
        day_first: Whether 01/02/2024 is in February.
        time_format: The `strptime` format of the times.
        decimal: The decimal separator, "." or ",".
        delimiter: The character between cells, or "tab".
        header_row: The line that holds the column names, counted from 1, or 0 if there is none.
        encoding: The encoding of a text file, by default "utf-8".
        sheet: The name of a workbook's sheet.

    Returns:
        A float64 array of shape (time, channel), with NaN for missing values. `attrs["notes"]` states what was left
        out, merged or found. If times were converted from a zone or from daylight saving, the coordinate `clock`
        holds the local times.
    """
    with _open_source(source) as (source, name):
        if roles := [option for option in PANEL_OPTIONS if option in options]:
            raise DynaprobeError(f"read_series does not take {format_names(roles)}. Call read_panel.")
        notes: list[str] = []
        if (panel := load_stored_panel(source)) is not None:
            source = panel.to_channels()
        return pivot_observations(
            read_observations(source, name, parse_options(options), False, notes), notes
        )


def read_panel(source: SeriesSource, **options: Unpack[PanelArguments]) -> Panel:
    """Read series with their targets and covariates, each on the regular time grid.

    A time step without a row becomes NaN. Regular closures, such as weekends and nights, get no rows.

    Args:
        source: Anything that `read_series` takes. A `Panel` is returned as it is.
        target: The columns to forecast. By default "y" or "target" in a long table, or else all remaining
            numeric columns.
        known_covariates: Columns that are known through the horizon. They may extend past the last target value.
        past_covariates: Columns that are known only up to the time of a forecast. A covariate with text or a
            categorical dtype is categorical.
        fill: With "zero", each missing target value between a series' first and last value becomes 0.
        **options: The options of `read_series`. `frequency` also replaces the inferred step and closures.

    Returns:
        A panel with one series per identifier. A table without identifiers is one series.
    """
    with _open_source(source) as (source, name):
        parsed = parse_options(options)
        if (panel := load_stored_panel(source)) is not None:
            roles = {
                "target": panel.target_names,
                "known_covariates": panel.known_covariate_names,
                "past_covariates": panel.past_covariate_names,
                "fill": None,
            }
            if changed := [
                role for role, names in roles.items() if getattr(parsed, role) not in (None, (), names)
            ]:
                raise DynaprobeError(
                    f"A Panel keeps its roles and values. Pass {format_names(changed)} when you read its table."
                )
            return panel
        notes: list[str] = []
        return build_panel(read_observations(source, name, parsed, True, notes), parsed.fill, notes)


def read_for_inspection(source: SeriesSource, **options: Unpack[PanelArguments]) -> tuple[Panel, str]:
    """Return the result of `read_panel` and "", or, if the times fit no grid, the rows as they are and the reason."""
    with _open_source(source) as (source, name):
        if (stored_panel := load_stored_panel(source)) is None:
            parsed = parse_options(options)
            notes: list[str] = []
            observations = read_observations(source, name, parsed, True, notes)
            try:
                return build_panel(observations, parsed.fill, notes.copy()), ""
            except DynaprobeError as error:
                return build_ungridded_panel(observations, notes), str(error)
    return read_panel(stored_panel, **options), ""


@contextmanager
def _open_source(source: SeriesSource) -> Iterator[tuple[SeriesSource, str]]:
    """Yield the source, with a path as a `Path`, and its name. Errors are prefixed with that name."""
    if isinstance(source, str | os.PathLike):
        source = Path(source).expanduser()
    name = source.name if isinstance(source, Path) else "The series"
    try:
        yield source, name
    except DynaprobeError as error:
        raise DynaprobeError(f"{name}: {error}") from None
