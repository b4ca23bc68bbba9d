"""The table of time and memory, from the job statistics that each result records."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynaprobe.stats.intervals import attach_long_name, build_reason_variable
from dynaprobe.studies.common.layout import NOT_RUN

if TYPE_CHECKING:
    from dynaprobe.tables.results import Results


STAGE_NAMES = {
    "features": "hidden states",
    "forecasts": "forecasts",
    "probes": "parameter probes",
    "decodability": "law probe",
    "responses": "response measures",
    "directions": "Jacobian inversion",
    "profiles": "layer profiles",
    "edits": "deployed edits",
    "diagnostics": "edit diagnostics",
}
COST_AGGREGATES: dict[str, tuple[Callable[[list[float]], float], str]] = {
    "seconds": (sum, "elapsed seconds, summed over jobs"),
    "cpu_seconds": (sum, "processor seconds, summed over jobs"),
    "peak_megabytes": (max, "largest peak memory of one job, in megabytes"),
    "threads": (max, "most threads of one job"),
}


def build_cost_table(results: Results) -> xr.Dataset:
    axes = {"model": list(results.models), "stage": list(STAGE_NAMES)}
    job_counts = xr.DataArray(np.zeros([len(axis) for axis in axes.values()], int), axes)
    variables = {
        name: attach_long_name(job_counts * np.nan, long_name)
        for name, (_, long_name) in COST_AGGREGATES.items()
    }
    reasons = xr.full_like(job_counts, NOT_RUN, object)
    for stage in STAGE_NAMES:
        for (model, _), result in results.select_results(stage, applicable=False).items():
            reasons.loc[model, stage] = result.attrs["not_applicable"]
        for model in results.models:
            job_attrs = [
                file.attrs for (name, _), file in results.select_results(stage).items() if name == model
            ]
            if job_attrs := [attrs for attrs in job_attrs if "seconds" in attrs]:
                job_counts.loc[model, stage], reasons.loc[model, stage] = len(job_attrs), ""
                for name, (aggregate, _) in COST_AGGREGATES.items():
                    variables[name].loc[model, stage] = aggregate([attrs[name] for attrs in job_attrs])
    table = results.assemble_table(
        variables,
        {"jobs": attach_long_name(job_counts, "number of jobs")},
        build_reason_variable("seconds", reasons),
    )
    return table.assign_coords(
        stage=("stage", list(STAGE_NAMES), {"long_name": "kind of result"}),
        stage_name=("stage", list(STAGE_NAMES.values()), {"long_name": "stage"}),
    )
