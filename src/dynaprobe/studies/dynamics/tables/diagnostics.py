"""Tables of the deployed edit's controls, sensitivity and side effects."""

from typing import TYPE_CHECKING

import xarray as xr

from dynaprobe.analysis.steering.edit_scores import INDUCED_CHANGE_MEASURES
from dynaprobe.studies.common.layout import PARAMETER_DIMS
from dynaprobe.studies.dynamics.tables import columns

if TYPE_CHECKING:
    from dynaprobe.tables.results import Results


REFIT_DESCRIPTIONS = {
    "damping_tenth": "a tenth of the damping",
    "damping_tenfold": "ten times the damping",
    "discovery_eighth": "an eighth of the discovery pairs",
    "discovery_quarter": "a quarter of the discovery pairs",
    "discovery_half": "half of the discovery pairs",
}


def build_induced_table(results: Results) -> xr.Dataset:
    return results.assemble_table(
        *(
            results.collect_measure(name, "diagnostics", name, long_name)
            for name, long_name in INDUCED_CHANGE_MEASURES.items()
        ),
        _collect_diagnostic_gain(results, "induced", "the induced change of state"),
        columns.collect_gains(results, "matched", "local"),
    )


def build_steering_table(results: Results) -> xr.Dataset:
    return results.assemble_table(
        columns.collect_gains(results, "deployed"),
        columns.collect_errors(results, "deployed"),
        _collect_diagnostic_gain(results, "steering", "one steering direction for all inputs"),
        results.collect_measure(
            "steering_error", "diagnostics", "error[steering]", "relative error of steering"
        ),
    )


def build_geometry_controls_table(results: Results) -> xr.Dataset:
    return results.assemble_table(
        columns.collect_gains(results, "deployed", "output_only"),
        results.collect_measure(
            "random_gain", "random_edits", "gain[deployed]", "deployed gain with random weights"
        ),
        _collect_diagnostic_gain(results, "shuffled", "an edit fitted to references shuffled across series"),
    )


def build_sensitivity_table(results: Results) -> xr.Dataset:
    main_scores = {
        "accessibility": ("probes", "accessibility", "accessibility"),
        "response": ("responses", "response", "normalized response"),
        "deployed_gain": ("edits", "gain[deployed]", "deployed gain"),
    }
    noise_long_name = "normalized response with the observer's noise level scaled"
    return results.assemble_table(
        *(results.collect_measure(name, *source) for name, source in main_scores.items()),
        results.collect_measure(
            "response_by_noise",
            "responses",
            "response_by_noise",
            noise_long_name,
            (*PARAMETER_DIMS, "noise_factor"),
        ),
        results.collect_measure(
            "response_pooled", "responses", "response_pooled", "response from pooled gains"
        ),
        *(
            _collect_diagnostic_gain(results, refit, f"the edit refitted with {long_name}")
            for refit, long_name in REFIT_DESCRIPTIONS.items()
        ),
        *(
            results.collect_measure(
                f"{name}_wide", f"wide_{kind}", variable, f"{long_name} with wider frequency ranges"
            )
            for name, (kind, variable, long_name) in main_scores.items()
        ),
    )


def build_side_effects_table(results: Results) -> xr.Dataset:
    effects = {
        "level_gain": "deployed edit's pooled gain of the horizon means",
        "orthogonal_error": "deployed edit's relative error orthogonal to the reference response",
    }
    size_long_name, cross_long_name = (
        "median norm of the edit over that of the state",
        "gain along each parameter's reference",
    )
    return results.assemble_table(
        columns.collect_gains(results, "deployed"),
        *(
            results.collect_measure(name, "edits", f"{name}[deployed]", long_name)
            for name, long_name in effects.items()
        ),
        results.collect_measure("edit_size", "edits", "edit_size", size_long_name, interval=False),
        results.collect_measure(
            "cross_gain", "edits", "cross_gain", cross_long_name, (*PARAMETER_DIMS, "along")
        ),
    )


def _collect_diagnostic_gain(results: Results, change: str, description: str) -> xr.Dataset:
    return results.collect_measure(
        f"{change}_gain", "diagnostics", f"gain[{change}]", f"pooled gain of {description}"
    )
