"""The table of a checkpoint sweep: one model's scores by training step."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import xarray as xr

from dynaprobe.studies.common.layout import PARAMETER_DIMS

if TYPE_CHECKING:
    from dynaprobe.tables.results import Results

# The kind of result and the description of each score.
SCORES = {
    "accessibility": ("probes", "accessibility, r / r*"),
    "probe_r": ("probes", "test correlation of the probe"),
    "response": ("responses", "normalized response"),
    "state_matched_response": ("matched_responses", "state-matched response"),
    "mase": ("responses", "mean absolute scaled error of the forecast"),
}


def build_checkpoint_sweep_table(results: Results, steps: Sequence[int]) -> xr.Dataset:
    """Return each score by (training_step, parameter). `steps` has the training step of each of `results.models`."""
    gain_dims = (*PARAMETER_DIMS, "step")
    gain = results.collect_measure("gain", "responses", "gain", "pooled gain at the large step", gain_dims)
    table = results.assemble_table(
        *(results.collect_measure(name, kind, name, long_name) for name, (kind, long_name) in SCORES.items()),
        gain.isel(step=-1, drop=True),
        results.collect_measure(
            "state_only", "responses", "state_only", "state-only forecaster's response", ("parameter",)
        ),
    )
    table.coords["training_step"] = "model", list(steps), {"long_name": "training step"}
    return table.swap_dims(model="training_step").drop_vars("model")
