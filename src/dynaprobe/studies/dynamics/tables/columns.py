"""The groups of variables that several tables share."""

from typing import TYPE_CHECKING

import xarray as xr

from dynaprobe.analysis.steering.edit_scores import EDIT_COMPARISONS
from dynaprobe.stats.intervals import attach_long_name, build_reason_variable, mask_nonpositive
from dynaprobe.studies.common.layout import PARAMETER_DIMS

if TYPE_CHECKING:
    from dynaprobe.tables.results import Results


CHANGE_DESCRIPTIONS = {
    "matched": "the matched input",
    "local": "the local direction",
    "projected": "the projected direction",
    "deployed": "the deployed edit",
    "fixed": "the fixed control",
    "output_only": "the output-only baseline",
}


def collect_accessibility(results: Results) -> xr.Dataset:
    return results.collect_with_differences(
        "accessibility", "probes", "accessibility", "accessibility, r / r*"
    )


def collect_variance_ratio(results: Results) -> xr.Dataset:
    """Return (1 - r²) with random weights over (1 - r²) with trained weights. Unlike r, it has no ceiling."""
    trained, random = (
        results.collect_measure("r", kind, "probe_r", "", interval=False)
        for kind in ("probes", "random_probes")
    )
    name = "unexplained_variance_ratio"
    ratio = (1 - random["r"].clip(0) ** 2) / mask_nonpositive(1 - trained["r"].clip(0) ** 2)
    reasons = trained["r_reason"].where(trained["r_reason"] != "", random["r_reason"])
    reasons = reasons.where(
        (reasons != "") | ratio.notnull(), "the trained probe leaves no variance unexplained"
    )
    long_name = (
        "variance that the probe leaves unexplained with random weights, over that with trained weights"
    )
    return build_reason_variable(name, reasons).assign({name: attach_long_name(ratio, long_name)})


def collect_response(results: Results) -> xr.Dataset:
    difference_name, error_long_name = (
        "response_above_state_only",
        "relative error of the forecast change at the largest step",
    )
    by_step = results.collect_measure(
        "response_error", "responses", "error", error_long_name, (*PARAMETER_DIMS, "step")
    )
    return results.assemble_table(
        results.collect_with_differences("response", "responses", "response", "normalized response"),
        results.collect_measure(
            "state_only", "responses", "state_only", "state-only forecaster's response", ("parameter",)
        ),
        results.collect_measure(
            difference_name,
            "responses",
            difference_name,
            "normalized response minus the state-only forecaster's",
        ),
        by_step.isel(step=-1, drop=True),
        results.collect_with_differences(
            "state_matched_response",
            "matched_responses",
            "state_matched_response",
            "response in pairs with the same last state",
        ),
        results.collect_measure(
            "state_matched_error",
            "matched_responses",
            "state_matched_error",
            "relative error of the forecast change in pairs with the same last state",
        ),
        results.collect_measure("mase", "responses", "mase", "mean absolute scaled error of the forecast"),
    )


def collect_gains(results: Results, *changes: str) -> xr.Dataset:
    return results.assemble_table(
        *(
            results.collect_measure(
                f"{change}_gain", "edits", f"gain[{change}]", f"pooled gain of {CHANGE_DESCRIPTIONS[change]}"
            )
            for change in changes
        )
    )


def collect_errors(results: Results, *changes: str) -> xr.Dataset:
    return results.assemble_table(
        *(
            results.collect_measure(
                f"{change}_error",
                "edits",
                f"error[{change}]",
                f"relative error of {CHANGE_DESCRIPTIONS[change]}",
            )
            for change in changes
        )
    )


def collect_deployment(results: Results) -> xr.Dataset:
    """Return the deployed gain, its controls, and the gain of the conditional reference."""
    return results.assemble_table(
        results.collect_with_differences(
            "deployed_gain", "edits", "gain[deployed]", "pooled gain of the deployed edit"
        ),
        collect_gains(results, "fixed", "output_only"),
        results.collect_measure(
            "reference_gain",
            "edits",
            "gain[reference]",
            "conditional reference's pooled gain",
            ("parameter",),
        ),
        *(
            results.collect_measure(name, "edits", name, long_name)
            for name, long_name in EDIT_COMPARISONS.items()
        ),
        results.collect_with_differences(
            "net_recovery", "edits", "net_recovery", EDIT_COMPARISONS["net_recovery"]
        ),
    )
