"""Draws one matched pair as SVG paths for the report."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.studies.common.report_elements import Tile, TileRow

WIDTH, HEIGHT, MARGIN = 1000, 400, 16


def build_pair_strip(title: str, detail: str, pair: xr.Dataset, changes: Mapping[str, str]) -> TileRow:
    """Draw series A and B, then each model's forecast changes on one scale. `changes` maps roles to variables."""
    series_a = np.concatenate([pair["context"], pair["future"]])
    series_b = np.concatenate([pair["context_b"], pair["future"] + pair["reference"]])
    value_range, now = (
        _compute_value_range(series_a, series_b),
        WIDTH * (pair.sizes["time"] - 0.5) / (len(series_a) - 1),
    )
    tiles = [
        Tile(
            "The pair",
            {
                "first": _format_svg_path(series_a, value_range),
                "second": _format_svg_path(series_b, value_range),
            },
            now=round(now),
        )
    ]
    value_range = _compute_value_range(np.zeros(1), *(pair[name].values for name in changes.values()))
    for model in pair["model"].values:
        model_pair = pair.sel(model=model)
        paths = {
            role: _format_svg_path(model_pair[name].values, value_range) for role, name in changes.items()
        }
        tiles.append(Tile(str(model), paths, zero=round(_scale_to_y(np.zeros(1), value_range)[0])))
    return TileRow(title, detail, tiles)


def _compute_value_range(*lines: Array) -> tuple[float, float]:
    values = np.concatenate([line.ravel() for line in lines])
    low, high = np.nanmin(values), np.nanmax(values)
    return (low, high) if high > low else (low - 1, low + 1)


def _scale_to_y(values: Array, value_range: tuple[float, float]) -> Array:
    return MARGIN + (HEIGHT - 2 * MARGIN) * (value_range[1] - values) / (value_range[1] - value_range[0])


def _format_svg_path(values: Array, value_range: tuple[float, float]) -> str:
    """Return the path data of `values`, or "" if they are undefined for this model."""
    if np.isnan(values).any():
        return ""
    points = zip(np.linspace(0, WIDTH, len(values)), _scale_to_y(values, value_range), strict=True)
    return "M" + " ".join(f"{x:.0f},{y:.0f}" for x, y in points)
