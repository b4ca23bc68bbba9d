"""Scores a deployed edit against its controls. Tables import this module, so it must not import torch."""

import numpy as np
import xarray as xr

from dynaprobe.analysis.response.pair_scores import score_changes
from dynaprobe.analysis.response.pairs import MatchedPairs
from dynaprobe.core.arrays import Array
from dynaprobe.stats.intervals import (
    build_reason_variable,
    mask_nonpositive,
    merge_variables,
    summarize_draws,
)

EDIT_KINDS = ("matched", "local", "projected", "deployed", "fixed", "output_only", "reference")
EDIT_KIND_LONG_NAME = (
    "matched: series B as input; local, projected, deployed, fixed: an edit along that direction; "
    "output_only: a ridge readout added to the forecast; reference: the conditional reference's forecast"
)
NO_REFERENCE_REASON = (
    "there is no conditional reference that responds to the parameter; see the deployed gain"
)
EDIT_COMPARISONS = {
    "recovery": "deployed gain over the conditional reference's",
    "net_recovery": "the lesser of recovery and the squared error removed, over what the conditional reference removes",
    "deployed_above_fixed": "deployed gain minus the fixed control's",
    "deployed_above_output_only": "deployed gain minus the output-only baseline's",
    "error_below_output_only": "the output-only baseline's relative error minus the deployed edit's",
}
INDUCED_CHANGE_MEASURES = {
    "cosine": "mean cosine between the induced change of state and the local direction",
    "norm_ratio": "geometric mean of the induced change's norm over the local direction's",
    "row_space_share": "mean share of the induced change's energy in the Jacobian's row space",
}


def compare_with_output_only(deployed: xr.Dataset, output_only: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return the paired differences of gain and error, from the bootstrap draws of both kinds of change."""
    return {
        "deployed_above_output_only": deployed["gain"] - output_only["gain"],
        "error_below_output_only": output_only["error"] - deployed["error"],
    }


def score_edits(changes: Array, pairs: MatchedPairs, weights: Array) -> xr.Dataset:
    """Return the response measures of each kind of change, and the comparisons in EDIT_COMPARISONS.

    Args:
        changes: Forecast changes, shape (kind, parameter, series, horizon), in the order of EDIT_KINDS.
        pairs: The evaluation split.
        weights: Bootstrap weights, shape (draw, series).
    """
    kinds = {"kind": ("kind", list(EDIT_KINDS), {"long_name": EDIT_KIND_LONG_NAME})}
    change = xr.DataArray(changes, kinds, ("kind", "parameter", "series", "horizon"))
    measures, draws = score_changes(change, pairs, weights)
    deployed, fixed, output_only, observer = (
        draws.sel(kind=kind, drop=True) for kind in ("deployed", "fixed", "output_only", "reference")
    )
    recovery = deployed["gain"] / mask_nonpositive(observer["gain"])
    # A least-squares prediction removes a fraction of squared error equal to its gain. Any other removes less.
    error_reduction = (1 - deployed["error"] ** 2) / mask_nonpositive(1 - observer["error"] ** 2)
    comparisons = {
        "recovery": recovery,
        "net_recovery": recovery.clip(max=error_reduction),
        "deployed_above_fixed": deployed["gain"] - fixed["gain"],
        **compare_with_output_only(deployed, output_only),
    }
    cross_draws = pairs.compute_measures(changes[EDIT_KINDS.index("deployed"), :, None], weights)["gain"]
    cross_gain = xr.DataArray(
        cross_draws, {"along": draws["parameter"].values}, ("parameter", "along", "draw")
    )
    lacks_reference = (measures["gain_reason"] == "") & recovery.isel(draw=0).isnull()
    recovery_reasons = measures["gain_reason"].where(~lacks_reference, NO_REFERENCE_REASON)
    return merge_variables(
        measures,
        *(build_reason_variable(name, recovery_reasons) for name in ("recovery", "net_recovery")),
        *(
            summarize_draws(name, values, EDIT_COMPARISONS[name], keep_draws="recovery" in name)
            for name, values in comparisons.items()
        ),
        summarize_draws(
            "cross_gain",
            cross_gain.where(deployed["gain"].notnull()),
            "deployed gain along each parameter's reference",
        ),
        {"change": change.astype(np.float32).assign_attrs(long_name="change of the forecast")},
    )
