"""Forecast errors over the observed targets."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.studies.concepts.windows import ConceptWindows

CONCEPT_METHODS = ["concepts", "concepts-only"]


def compute_mae(forecast: Array, target: Array) -> float:
    return float(np.abs(forecast - target)[~np.isnan(target)].mean())


def compute_window_errors(forecasts: Mapping[str, Array], windows: ConceptWindows) -> xr.Dataset:
    """Return each method's summed errors per window, so that the tables can resample windows."""
    observed = ~np.isnan(windows.target)
    errors = np.where(observed, np.stack(list(forecasts.values())) - windows.target, 0)
    dims = ("method", "window")
    return xr.Dataset(
        {
            "absolute": (dims, np.abs(errors).sum(-1), {"long_name": "sum of absolute errors"}),
            "squared": (dims, np.square(errors).sum(-1), {"long_name": "sum of squared errors"}),
            "observed": ("window", observed.sum(-1), {"long_name": "observed targets"}),
        },
        {"method": list(forecasts), "window": windows.origins, "row": ("window", windows.rows)},
    )


def average_errors(errors: xr.Dataset, name: str = "absolute") -> xr.DataArray:
    """Return the mean of the variable `name` of `compute_window_errors`, per observed target."""
    return errors[name].sum("window") / errors["observed"].sum("window")
