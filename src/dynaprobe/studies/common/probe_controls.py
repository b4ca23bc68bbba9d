"""Collects the controls of a probe score: random weights, raw-series features and shuffled labels."""

from typing import TYPE_CHECKING

import xarray as xr

from dynaprobe.stats.intervals import summarize_draws
from dynaprobe.studies.common.layout import PARAMETER_DIMS, Dims

if TYPE_CHECKING:
    from dynaprobe.tables.results import Results


def collect_probe_controls(
    results: Results, name: str, kind: str, long_name: str, dims: Dims = PARAMETER_DIMS
) -> xr.Dataset:
    """Return the score `name` with random weights, from raw-series features, and with shuffled labels."""
    return results.assemble_table(
        compare_with_random_weights(results, name, kind, long_name, dims),
        collect_raw_control(results, name, kind, long_name, dims),
        results.collect_measure(
            f"{name}_shuffled", kind, f"{name}_shuffled", f"{long_name}, shuffled labels", dims
        ),
    )


def collect_raw_control(
    results: Results, name: str, kind: str, long_name: str, dims: Dims = PARAMETER_DIMS
) -> xr.Dataset:
    """Return the score `name` from raw-series features, which does not depend on a model."""
    return results.collect_measure(
        f"{name}_raw", f"raw_{kind}", name, f"{long_name} from raw-series features", dims[1:]
    )


def compare_with_random_weights(
    results: Results, name: str, kind: str, long_name: str, dims: Dims = PARAMETER_DIMS
) -> xr.Dataset:
    """Return the score `name` with random weights, and the paired difference from the pretrained score."""
    difference = results.collect_draws(kind, name, dims) - results.collect_draws(f"random_{kind}", name, dims)
    return results.assemble_table(
        results.collect_measure(
            f"{name}_random", f"random_{kind}", name, f"{long_name} with random weights", dims
        ),
        summarize_draws(f"{name}_above_random", difference, f"{long_name} minus that with random weights"),
    )
