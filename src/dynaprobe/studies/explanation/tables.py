"""Combines the covariate responses of several models and data sets."""

from collections.abc import Mapping

import xarray as xr

from dynaprobe.core.store import build_dataset


def build_response_table(responses: Mapping[str, Mapping[str, xr.Dataset]]) -> xr.Dataset:
    """Return `responses`, given by data set name and then by model name, over ("dataset", "model", ...)."""
    grid = [list(by_model.values()) for by_model in responses.values()]
    table = xr.combine_nested(grid, ["dataset", "model"], join="exact", combine_attrs="override")
    first = grid[0][0]
    coordinates = {
        "dataset": ("dataset", list(responses), "data set"),
        "model": ("model", list(next(iter(responses.values()))), "model"),
        "checkpoint": ("model", [response.attrs.get("checkpoint", "") for response in grid[0]], "checkpoint"),
        "revision": ("model", [response.attrs.get("revision", "") for response in grid[0]], "revision"),
    }
    table.attrs = {name: first.attrs[name] for name in ("kind", "forecast_method")}
    return table.transpose("dataset", "model", ...).assign_coords(build_dataset({}, coordinates).coords)
