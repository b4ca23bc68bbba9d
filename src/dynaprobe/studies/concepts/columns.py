"""A panel's columns as channels. Each category of a categorical covariate is an indicator channel, COLUMN=LABEL."""

from collections.abc import Iterable, Sequence

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.series.panel import Panel

MAX_LISTED_COLUMNS = 50


def get_columns(panel: Panel) -> dict[str, Array]:
    """Return the values of each target and covariate, with shape (row,)."""
    names = [*panel.target_names, *panel.known_covariate_names, *panel.past_covariate_names]
    return dict(zip(names, [*panel.targets, *panel.known_covariates, *panel.past_covariates], strict=True))


def expand_categories(panel: Panel, columns: Iterable[str]) -> list[str]:
    """Return the channels of `columns`."""
    channels = []
    for name in columns:
        channels += (
            [f"{name}={label}" for label in panel.categories[name]] if name in panel.categories else [name]
        )
    return channels


def build_unknown_column_error(panel: Panel, name: str) -> DynaprobeError:
    names = list(get_columns(panel))[:MAX_LISTED_COLUMNS]
    return build_unknown_name_error("column", name, names, "Only numeric columns and named covariates count.")


def find_column(panel: Panel, channel: str) -> str:
    """Return the column that holds `channel`. A later export may capitalize its header differently."""
    names = list(get_columns(panel))
    matches = [name for name in names if name == channel]
    matches += [name for name in panel.categories if channel.startswith(f"{name}=")]
    matches += [name for name in names if name.casefold() == channel.casefold()]
    if not matches:
        raise build_unknown_column_error(panel, channel)
    return matches[0]


def compute_channel_values(panel: Panel, channel: str) -> Array:
    """Return the values of `channel`, with shape (row,)."""
    values = get_columns(panel)[column := find_column(panel, channel)]
    if column not in panel.categories:
        return values
    if not channel.startswith(f"{column}="):
        raise DynaprobeError(
            f'"{column}" holds text, but the model was fitted on numbers. Correct that column.'
        )
    is_label = [f"{column}={label}" == channel for label in panel.categories[column]]
    return np.array([*is_label, np.nan])[np.nan_to_num(values, nan=-1).astype(int)]


def stack_channels(panel: Panel, channels: Sequence[str] | None = None) -> xr.DataArray:
    """Return `channels`, by default the targets, of a panel's only series, with shape (time, channel)."""
    channels = list(channels or panel.target_names)
    values = np.stack([compute_channel_values(panel, channel) for channel in channels], 1)
    return xr.DataArray(values, {**panel[0].times.to_coordinates(), "channel": channels}, ("time", "channel"))
