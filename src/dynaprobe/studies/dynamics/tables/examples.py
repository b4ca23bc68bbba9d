"""The table of one example pair per parameter."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynaprobe.studies.common.examples import collect_example_series, find_median_index, select_example_pair
from dynaprobe.studies.common.layout import PARAMETER_DIMS

if TYPE_CHECKING:
    from dynaprobe.tables.results import Results


def build_examples_table(results: Results) -> xr.Dataset:
    """Select, per parameter, the evaluation pair whose reference response has the median relative energy."""
    files, indices = dict(results.files), {}
    for (_, law), dataset in results.select_results("geometry_pairs").items():
        pairs = dataset.isel(series=np.flatnonzero(dataset["split"].values == "evaluation"), step=0)
        indices[law] = find_median_index(
            (pairs["reference"] ** 2).sum("horizon") / pairs["context"].var("time")
        )
        files["geometry_pairs", "", law] = select_example_pair(pairs, indices[law])
    for (model, law), edits in results.select_results("edits").items():
        example = edits[["change", "forecast"]].isel(series=indices[law])
        files["edits", model, law] = example
    changes = {
        "forecast": ("forecast", "forecast of series A"),
        "matched_change": ("change[matched]", "change of the forecast with series B as input"),
        "deployed_change": ("change[deployed]", "change of the forecast after the deployed edit"),
    }
    examples = replace(results, files=files)
    return examples.assemble_table(
        collect_example_series(examples, "geometry_pairs", ("parameter",), ("parameter",)),
        *(
            examples.collect_measure(
                name, "edits", variable, long_name, (*PARAMETER_DIMS, "horizon"), interval=False
            )
            for name, (variable, long_name) in changes.items()
        ),
    )
