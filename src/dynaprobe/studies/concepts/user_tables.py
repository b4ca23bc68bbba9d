"""Read a user's table, and cut it into the windows for fitting."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack, cast

import numpy as np
import pandas as pd
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.options import (
    PANEL_OPTIONS,
    ColumnNames,
    PanelArguments,
    ReadingArguments,
    SeriesSource,
    to_string_tuple,
)
from dynaprobe.series.io.patterns import format_count
from dynaprobe.series.io.reading import read_panel, read_series
from dynaprobe.series.panel import Panel
from dynaprobe.series.splits import assign_splits, compute_split_ends
from dynaprobe.studies.concepts.columns import (
    build_unknown_column_error,
    compute_channel_values,
    expand_categories,
    get_columns,
    stack_channels,
)
from dynaprobe.studies.concepts.panel_windows import assign_row_splits, sample_panel_windows
from dynaprobe.studies.concepts.windows import (
    ConceptTask,
    ConceptWindows,
    list_channels,
    select_channels,
    split_windows,
)

COVARIATE_ROLES = ("known_covariates", "past_covariates")


def serialize_read_options(reading: PanelArguments) -> PanelArguments:
    """Return the options that a model stores, in a form that JSON can represent."""
    list_options = ("missing", "valid_values", "columns", "time_column", "id_column", *COVARIATE_ROLES)
    serialized = {
        option: list(to_string_tuple(cast(ColumnNames, value))) if option in list_options else value
        for option, value in reading.items()
        if value is not None
    }
    return cast(PanelArguments, serialized)


def read_table(
    table: SeriesSource,
    reading: PanelArguments,
    target: str,
    covariates: ColumnNames = None,
    future_known: bool = False,
) -> Panel:
    """Return `table` as a panel. A `Panel` is returned as it is.

    If `reading` names no roles and `target` is a channel of `read_series`, the result is one series with all those
    channels, so the series of a long table can be each other's covariates. Otherwise it is the result of
    `read_panel`, in which `covariates` are known covariates if `future_known`, and past covariates if not.
    """
    if isinstance(table, Panel):
        return table
    options = cast(
        dict[str, Any], {name: value for name, value in reading.items() if value not in (None, [], ())}
    )
    if not options.keys() & set(PANEL_OPTIONS):
        series = _read_channels(table, cast(ReadingArguments, options))
        if target.casefold() in (str(name).casefold() for name in series["channel"].values):
            return build_regular_panel(
                series, valid_values=reading.get("valid_values", ()), frequency=reading.get("frequency")
            )
    role, named = "known_covariates" if future_known else "past_covariates", _list_role_columns(reading)
    unassigned = [name for name in to_string_tuple(covariates) if name not in named]
    options[role] = [*to_string_tuple(options.get(role)), *unassigned]
    options["target"] = target
    return read_panel(table, **options)


def _list_role_columns(reading: PanelArguments) -> list[str]:
    return [
        *to_string_tuple(reading.get("known_covariates")),
        *to_string_tuple(reading.get("past_covariates")),
    ]


def _read_channels(table: SeriesSource, reading: ReadingArguments) -> xr.DataArray:
    if isinstance(table, xr.DataArray) and "notes" in table.attrs:
        # The options that describe a file's layout do not apply to a result of `read_series`.
        channels, requested = list(map(str, table["channel"].values)), to_string_tuple(reading.get("columns"))
        reading = {
            "missing": reading.get("missing", ()),
            "valid_values": reading.get("valid_values", ()),
            "frequency": reading.get("frequency"),
            # A long table's columns are no longer those of its channels.
            "columns": requested if requested and set(requested) <= set(channels) else channels,
        }
    return read_series(table, **reading)


def build_regular_panel(series: xr.DataArray, **reading: Unpack[ReadingArguments]) -> Panel:
    """Put a result of `read_series` on the regular time grid, on which a step without a row has missing values."""
    panel = read_panel(series, target=list(map(str, series["channel"].values)), **reading)
    notes = [series.attrs.get("notes", "")]
    if inserted_count := panel.report.inserted_step_count:
        notes.append(f"Inserted {format_count(inserted_count, 'time step')} without a row as missing values.")
    return replace(panel, report=replace(panel.report, notes=tuple(filter(None, notes))))


@dataclass(frozen=True)
class UserTable:
    """A table that is ready for fitting.

    Attributes:
        future_known: Whether the forecaster reads the horizon's calendar and `task.horizon_channels`.
        reading: The options that read a later table in the same way.
        build_windows: Returns the windows of the split with the given name.
    """

    task: ConceptTask
    future_known: bool
    reading: PanelArguments
    build_windows: Callable[[str], ConceptWindows]

    @classmethod
    def read(
        cls,
        table: SeriesSource,
        target: str,
        covariates: ColumnNames,
        lookback: int,
        horizon: int,
        reading: PanelArguments,
        future_known: bool = False,
    ) -> UserTable:
        panel = read_table(table, reading, target, covariates, future_known)
        available = list(get_columns(panel))
        if covariates is None:
            columns = [name for name in available if name != target]
        else:
            columns = list(dict.fromkeys([*to_string_tuple(covariates), *_list_role_columns(reading)]))
        for name in (target, *columns):
            if name not in available:
                raise build_unknown_column_error(panel, name)
        known = [name for name in columns if name in panel.known_covariate_names]
        # A column without a role is known over the horizon only by `future_known`.
        past = [
            name
            for name in columns
            if name not in known and (name in panel.past_covariate_names or (known and not future_known))
        ]
        past_channels = expand_categories(panel, past)
        channels = list_channels(
            target,
            [*expand_categories(panel, (name for name in columns if name not in past)), *past_channels],
        )
        if len(panel) == 1:
            series = split_history(stack_channels(panel, channels), target)
            train = series.values[series["split"].values == "train"]
        else:
            row_splits = assign_row_splits(panel, target)
            train = np.stack([compute_channel_values(panel, name)[row_splits == 0] for name in channels], 1)
        task = ConceptTask.from_training_values(
            pd.DataFrame(train, columns=channels), lookback, horizon, len(past_channels)
        )
        stored_reading = reading.copy()
        if known or past:
            stored_reading["known_covariates"] = [name for name in columns if name not in past]
            stored_reading["past_covariates"] = past
        if panel.report.filled_value_count:
            stored_reading["fill"] = "zero"
        build_windows = (
            partial(split_windows, series, task)
            if len(panel) == 1
            else partial(sample_panel_windows, panel, task, row_splits)
        )
        return cls(task, future_known or bool(known), stored_reading, build_windows)


def split_history(series: xr.DataArray, target: str) -> xr.DataArray:
    """Assign splits to the rows through the target's last value. Later rows only hold future covariates.

    Rows without any value are not counted, so that a long gap cannot take up an entire split.
    """
    history = series.isel(time=slice(find_forecast_start(select_channels(series, [target]), target)))
    row_counts = history.notnull().any("channel").values.cumsum()
    return assign_splits(
        history.assign_coords(row=("time", row_counts - 1)), compute_split_ends(row_counts[-1])
    )


def find_forecast_start(values: Array, target: str) -> int:
    if not (observed_rows := np.flatnonzero(~np.isnan(values[:, 0]))).size:
        raise DynaprobeError(f'The target "{target}" has no value in this table. Give its history.')
    return int(observed_rows[-1]) + 1
