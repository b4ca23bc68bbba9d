"""Selects the example pairs that the report draws. The selection does not depend on any model."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynaprobe.stats.intervals import attach_long_name

if TYPE_CHECKING:
    from dynaprobe.tables.results import Results


TAIL_HORIZONS = 2


def find_median_index(score: xr.DataArray) -> xr.DataArray:
    """Return the index along `series` at which `score` has its median."""
    score = score.transpose(..., "series").reset_coords(drop=True)
    median_index = np.argsort(score.values, axis=-1, kind="stable")[..., score.sizes["series"] // 2]
    return score.isel(series=0, drop=True).copy(data=median_index)


def select_example_pair(pairs: xr.Dataset, index: xr.DataArray) -> xr.Dataset:
    """Return the pair at `index`, with its context cut to the last `TAIL_HORIZONS` horizons."""
    tail_length = min(pairs.sizes["time"], TAIL_HORIZONS * pairs.sizes["horizon"])
    series = (
        pairs[["context", "context_b", "future", "reference"]].isel(time=slice(-tail_length, None)).compute()
    )
    return series.isel(series=index).assign_coords(time=np.arange(-tail_length, 0)).assign(pair=index)


def collect_example_series(
    examples: Results, kind: str, dims_a: tuple[str, ...], dims_b: tuple[str, ...]
) -> dict[str, xr.DataArray]:
    """Stack the example pairs. `dims_a` and `dims_b` are the leading dimensions of series A and series B."""
    variables = {
        "context": ((*dims_a, "time"), "end of the context of series A"),
        "future": ((*dims_a, "horizon"), "true future of series A"),
        "context_b": ((*dims_b, "time"), "end of the context of series B"),
        "reference": ((*dims_b, "horizon"), "reference response: B's future minus A's"),
    }
    series = {
        name: attach_long_name(examples.stack_variable(kind, name, dims), long_name)
        for name, (dims, long_name) in variables.items()
    }
    return series | {
        "pair": attach_long_name(
            examples.stack_variable(kind, "pair", dims_a).astype(int), "position in its split"
        )
    }
