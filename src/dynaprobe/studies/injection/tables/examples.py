"""The table of one example window per data set."""

from dataclasses import replace
from typing import TYPE_CHECKING

import xarray as xr

from dynaprobe.studies.common.examples import collect_example_series, find_median_index, select_example_pair

if TYPE_CHECKING:
    from dynaprobe.tables.results import Results


INJECTION_DIMS = ("dataset", "component", "strength")


def build_injection_examples_table(results: Results) -> xr.Dataset:
    """Select, per data set, the window whose future has the median distance from its context's mean."""
    files, indices = dict(results.files), {}
    for (_, dataset), pairs in results.select_results("data_pairs").items():
        distance = (pairs["future"] - pairs["context"].mean("time")) / pairs["deviation"]
        indices[dataset] = find_median_index((distance**2).sum("horizon"))
        files["data_pairs", "", dataset] = select_example_pair(pairs, indices[dataset])
    for (model, dataset), forecasts in results.select_results("data_forecasts").items():
        example = forecasts.isel(series=indices[dataset])
        files["data_forecasts", model, dataset] = example.assign(
            change=example["forecast_b"] - example["forecast"]
        )
    changes = {
        "forecast": ("forecast of the background", ("model", "dataset", "horizon")),
        "change": ("change of the forecast with the component added", ("model", *INJECTION_DIMS, "horizon")),
    }
    examples = replace(results, files=files)
    return examples.assemble_table(
        collect_example_series(examples, "data_pairs", ("dataset",), INJECTION_DIMS),
        *(
            examples.collect_measure(name, "data_forecasts", name, *arguments, interval=False)
            for name, arguments in changes.items()
        ),
        {
            "channel": examples.collect_labels(
                "data_pairs", "channel", "channel that the window comes from", ("dataset",)
            )
        },
    )
