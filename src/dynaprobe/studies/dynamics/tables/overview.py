"""The table of figure 6, which combines accessibility, response and deployed gain."""

from typing import TYPE_CHECKING

import xarray as xr

from dynaprobe.studies.common.probe_controls import (
    collect_raw_control,
)
from dynaprobe.studies.dynamics.tables import columns

if TYPE_CHECKING:
    from dynaprobe.tables.results import Results


def build_figure6_table(results: Results) -> xr.Dataset:
    return results.assemble_table(
        columns.collect_accessibility(results),
        collect_raw_control(results, "accessibility", "probes", "accessibility"),
        results.collect_measure("probe_r", "probes", "probe_r", "test correlation of the probe"),
        columns.collect_response(results),
        columns.collect_gains(results, "matched"),
        columns.collect_deployment(results),
        columns.collect_errors(results, "matched", "projected", "deployed"),
    )
