"""Bootstrap intervals. A statistic is computed under each row of a matrix of weights on the series."""

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.core.errors import DynaprobeError

INTERVAL_QUANTILES = (0.025, 0.975)
# Maps the suffix of a variable's name to the suffix of its long name, for the estimate and both bounds.
INTERVAL_LONG_NAME_SUFFIXES = {
    "": "",
    "_low": ", lower end of the 95% interval",
    "_high": ", upper end of the 95% interval",
}
INTERVAL_SUFFIXES = tuple(INTERVAL_LONG_NAME_SUFFIXES)


def draw_bootstrap_weights(units: int | Array, *, draws: int, seed: int) -> Array:
    """Return bootstrap weights of shape (1 + draws, series). Row 0 is all ones, and gives the estimate.

    The weights depend only on the arguments, so two models that are scored on one dataset have paired draws.

    Args:
        units: The number of independent series, or one block label per series to resample entire blocks.
        draws: The number of bootstrap samples.
        seed: The seed of the random stream.
    """
    labels = np.arange(int(units)) if np.ndim(units) == 0 else np.asarray(units)
    if labels.size == 0:
        raise DynaprobeError("There are no series to resample: the split is empty. Raise its size.")
    blocks, block_of_series = np.unique(labels, return_inverse=True)
    block_count = len(blocks)
    stream = create_random_stream(seed, "bootstrap")
    weights = np.ones((1 + draws, len(labels)))
    for row in weights[1:]:
        row[:] = np.bincount(stream.integers(block_count, size=block_count), minlength=block_count)[
            block_of_series
        ]
    return weights


def summarize_draws(
    name: str, draws: xr.DataArray, long_name: str, *, keep_draws: bool = False
) -> xr.Dataset:
    """Return the variables `name`, `name_low` and `name_high`: an estimate and its 95% percentile interval.

    Args:
        name: The name of the estimate's variable.
        draws: The statistic under each row of `draw_bootstrap_weights`, along the dimension "draw".
        long_name: The description of the statistic.
        keep_draws: Whether to add `name_draws`, which paired comparisons need.
    """
    draws = draws.drop_vars("draw", errors="ignore").transpose(..., "draw")
    estimate = draws.isel(draw=0)
    bounds = np.full((2, *estimate.shape), np.nan)
    if draws.sizes["draw"] > 1 and estimate.size:
        samples = draws.values[..., 1:]
        is_nan = np.isnan(samples)
        # `nanquantile` loops over its rows in Python, so it gets only those that need it.
        is_partly_nan = is_nan.any(-1) & ~is_nan.all(-1)
        bounds = np.quantile(samples, INTERVAL_QUANTILES, axis=-1)
        if is_partly_nan.any():
            bounds[:, is_partly_nan] = np.nanquantile(samples[is_partly_nan], INTERVAL_QUANTILES, axis=-1)
    low, high = (estimate.copy(data=np.where(estimate.isnull(), np.nan, bound)) for bound in bounds)
    variables = {
        name + suffix: attach_long_name(values, long_name + INTERVAL_LONG_NAME_SUFFIXES[suffix])
        for suffix, values in zip(INTERVAL_SUFFIXES, (estimate, low, high), strict=True)
    }
    if keep_draws:
        variables[f"{name}_draws"] = attach_long_name(
            draws.astype(np.float32), f"{long_name}, by bootstrap draw (draw 0 is the estimate)"
        )
    return xr.Dataset(variables)


def paired_differences(
    draws: xr.DataArray,
    name: str = "difference",
    long_name: str = "model minus other model",
    dim: str = "model",
) -> xr.Dataset:
    """Return the difference of every two models with its interval, over (`dim`, other_`dim`, ...).

    Args:
        draws: A statistic with the dimensions `dim` and "draw". All models must share a dataset and a seed.
        name: The name of the result's variable.
        long_name: The description of the result's variable.
        dim: The dimension to compare along.
    """
    difference = draws - draws.rename({dim: f"other_{dim}"})
    return summarize_draws(name, difference.transpose(dim, f"other_{dim}", ...), long_name)


def mask_nonpositive(values: xr.DataArray) -> xr.DataArray:
    """Replace values that are not positive with NaN, for use as a denominator."""
    return values.where(values > 0)


def attach_long_name(values: xr.DataArray, long_name: str) -> xr.DataArray:
    """Return `values` with `long_name` as its only attribute."""
    return xr.DataArray(values.values, coords=values.coords, dims=values.dims, attrs={"long_name": long_name})


def build_reason_variable(name: str, reasons: xr.DataArray) -> xr.Dataset:
    """Return the variable `name_reason`: why `name` or its interval is NaN, or "" where both are defined."""
    return xr.Dataset(
        {f"{name}_reason": attach_long_name(reasons.astype(str), f"why {name} is undefined, if it is")}
    )


def merge_variables(*sources: xr.Dataset | xr.Coordinates | dict[str, xr.DataArray]) -> xr.Dataset:
    """Merge variables and coordinates into one dataset. Their labels must be identical."""
    merged = xr.merge(sources, compat="equals", join="exact", combine_attrs="drop_conflicts")
    return merged.drop_encoding()
