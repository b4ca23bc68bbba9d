"""The tables of the forecast response to matched pairs."""

from typing import TYPE_CHECKING

import xarray as xr

from dynaprobe.analysis.response.gains import MEASURE_NAMES
from dynaprobe.studies.common.layout import PARAMETER_DIMS
from dynaprobe.studies.dynamics.tables import columns

if TYPE_CHECKING:
    from dynaprobe.tables.results import Results


def build_figure3_table(results: Results) -> xr.Dataset:
    return results.assemble_table(columns.collect_accessibility(results), columns.collect_response(results))


def build_steps_table(results: Results) -> xr.Dataset:
    long_names = {"response_by_step": "normalized response at each step"} | MEASURE_NAMES
    return results.assemble_table(
        *(
            results.collect_measure(name, "responses", name, long_name, (*PARAMETER_DIMS, "step"))
            for name, long_name in long_names.items()
        )
    )
