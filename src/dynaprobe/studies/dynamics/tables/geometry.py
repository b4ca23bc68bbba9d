"""The tables of the layer profile (figure 4), the deployed edits (figure 5), and the edits at each depth."""

from typing import TYPE_CHECKING

import xarray as xr

from dynaprobe.analysis.steering.edit_scores import EDIT_COMPARISONS
from dynaprobe.stats.intervals import attach_long_name
from dynaprobe.studies.common.layout import PARAMETER_DIMS
from dynaprobe.studies.dynamics.tables import columns

if TYPE_CHECKING:
    from dynaprobe.tables.results import Results


BY_LAYER = (*PARAMETER_DIMS, "layer")
LAYER_DIMS = ("model", "layer")


def build_figure4_table(results: Results) -> xr.Dataset:
    null_long_name = "gain of the reference responses, projected onto their own leading singular vectors"
    return results.assemble_table(
        _collect_profile(results, "profiles"),
        results.collect_measure(
            "local_raw_gain",
            "profiles",
            "local_raw_gain",
            "uncentered pooled gain of the local direction",
            BY_LAYER,
        ),
        results.collect_measure(
            "small_edit_gain",
            "profiles",
            "small_edit_gain",
            "pooled gain of a small step along the local direction",
            BY_LAYER,
        ),
        _collect_profile(results, "random_profiles", "_random", ", with random weights"),
        results.collect_measure(
            "null_gain", "null_profiles", "null_gain", null_long_name, ("parameter", "rank")
        ),
        results.collect_measure(
            "k90_null",
            "null_profiles",
            "k90_null",
            "k90 of the reference responses",
            ("parameter",),
            interval=False,
        ),
        _collect_layer_labels(results, "profiles"),
        {
            "k90_null_is_lower_bound": attach_long_name(
                results.stack_variable("null_profiles", "k90_null_is_lower_bound", ("parameter",)) == 1,
                "whether no rank that was tried keeps 90% of the reference responses",
            ),
            "state_size": attach_long_name(
                results.stack_variable("profiles", "state_size", LAYER_DIMS), "size of the edited state"
            ),
        },
    )


def build_depth_table(results: Results) -> xr.Dataset:
    long_names = {
        "deployed_gain": "pooled gain of the edit that is fitted at this layer",
        "output_only_gain": "pooled gain of the output-only baseline that is fitted at this layer",
    } | {name: EDIT_COMPARISONS[name] for name in ("deployed_above_output_only", "error_below_output_only")}
    return results.assemble_table(
        *(
            results.collect_measure(name, "depths", name, long_name, BY_LAYER)
            for name, long_name in long_names.items()
        ),
        _collect_layer_labels(results, "depths"),
    )


def build_figure5_table(results: Results) -> xr.Dataset:
    return results.assemble_table(
        columns.collect_deployment(results),
        columns.collect_gains(results, "matched", "local", "projected"),
        results.collect_measure(
            "deployed_raw_gain", "edits", "raw_gain[deployed]", "deployed gain without centering"
        ),
        columns.collect_errors(results, "matched", "projected", "deployed"),
        {
            "chosen_layer": results.collect_labels("edits", "chosen_layer", "layer of the deployed edit"),
            "chosen_rank": attach_long_name(
                results.stack_variable("edits", "chosen_rank"), "rank of the deployed edit"
            ),
        },
    )


def _collect_profile(results: Results, kind: str, suffix: str = "", qualifier: str = "") -> xr.Dataset:
    """Return the local gain, the projected gain and k90, with `suffix` in their names."""
    k90_long_name = f"smallest rank that keeps 90% of the local gain{qualifier}"
    k90 = results.collect_measure(f"k90{suffix}", kind, "k90", k90_long_name, BY_LAYER, interval=False)
    is_layer = results.stack_variable(kind, "depth", LAYER_DIMS).notnull()
    reasons = k90[f"k90{suffix}_reason"]
    k90[reasons.name] = reasons.where(is_layer | ~is_layer.any("layer"), "the model has no such layer")
    is_lower_bound = results.stack_variable(kind, "k90_is_lower_bound", BY_LAYER) == 1
    return results.assemble_table(
        results.collect_measure(
            f"local_gain{suffix}",
            kind,
            "local_gain",
            f"pooled gain of the local direction{qualifier}",
            BY_LAYER,
        ),
        results.collect_measure(
            f"projected_gain{suffix}",
            kind,
            "projected_gain",
            f"pooled gain of the projected direction{qualifier}",
            (*BY_LAYER, "rank"),
        ),
        k90,
        {
            f"k90{suffix}_is_lower_bound": attach_long_name(
                is_lower_bound, f"whether no rank that was tried keeps 90%{qualifier}"
            )
        },
    )


def _collect_layer_labels(results: Results, kind: str) -> dict[str, xr.DataArray]:
    depth = results.stack_variable(kind, "depth", LAYER_DIMS)
    return {
        "layer_name": results.collect_labels(kind, "layer", "name of the layer", LAYER_DIMS),
        "depth": attach_long_name(depth, "fraction of the blocks up to and including this one"),
    }
