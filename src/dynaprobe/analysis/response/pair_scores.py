"""The response measures of forecast changes, as labeled variables with intervals."""

import numpy as np
import xarray as xr

from dynaprobe.analysis.response import gains
from dynaprobe.analysis.response.pairs import MatchedPairs
from dynaprobe.core.arrays import Array
from dynaprobe.stats.intervals import build_reason_variable, merge_variables, summarize_draws


def compute_measure_draws(changes: xr.DataArray, pairs: MatchedPairs, weights: Array) -> xr.Dataset:
    """Return each response measure of `changes`, (..., parameter, series, horizon), as (..., parameter, draw)."""
    measures = pairs.compute_measures(changes.values, weights)
    is_defined = pairs.has_centered_response[:, None]
    dims = (*changes.dims[:-2], "draw")
    return xr.Dataset(
        {
            name: (
                dims,
                values if name in gains.UNCENTERED_MEASURES else np.where(is_defined, values, np.nan),
            )
            for name, values in measures.items()
        },
        coords=changes.coords,
    ).assign_coords(pairs.parameters)


def score_changes(
    changes: xr.DataArray, pairs: MatchedPairs, weights: Array
) -> tuple[xr.Dataset, xr.Dataset]:
    """Return the measures of `changes`, (..., parameter, series, horizon), with intervals, and their draws."""
    draws = compute_measure_draws(changes, pairs, weights)
    summaries = [
        summarize_draws(name, draws[name], long_name, keep_draws=name == "gain")
        for name, long_name in gains.MEASURE_NAMES.items()
    ]
    return merge_variables(*summaries, build_gain_reason(pairs)), draws


def build_gain_reason(pairs: MatchedPairs) -> xr.Dataset:
    """Return `gain_reason` (parameter,), which states why a gain or its interval is NaN."""
    interval_reason = pairs.blocks.missing_interval_reason if pairs.blocks else ""
    return build_reason_variable(
        "gain",
        xr.DataArray(
            np.where(pairs.has_centered_response, interval_reason, gains.SMALL_RESPONSE_REASON),
            pairs.parameters,
        ),
    )
