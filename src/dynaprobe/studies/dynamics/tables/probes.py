"""The tables of the law probe and the parameter probes."""

from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from dynaprobe.stats.intervals import attach_long_name
from dynaprobe.studies.common.layout import PARAMETER_DIMS, Dims
from dynaprobe.studies.common.probe_controls import (
    collect_probe_controls,
    collect_raw_control,
    compare_with_random_weights,
)
from dynaprobe.studies.dynamics.tables import columns

if TYPE_CHECKING:
    from dynaprobe.tables.results import Results


BY_LAW = ("model", "law")
BY_LAYER = ("model", "layer")
SELECTED_LAYER = "layer chosen on the validation split"


def build_figure1_table(results: Results) -> xr.Dataset:
    mean = "mean_decodability"
    return results.assemble_table(
        results.collect_with_differences(
            "decodability", "decodability", "decodability", "law decodability", BY_LAW
        ),
        collect_probe_controls(results, "decodability", "decodability", "law decodability", BY_LAW),
        results.collect_with_differences(mean, "decodability", mean, "mean law decodability", ("model",)),
        compare_with_random_weights(results, mean, "decodability", "mean law decodability", ("model",)),
        results.collect_measure(
            f"{mean}_raw", "raw_decodability", mean, "mean decodability of raw-series features", ()
        ),
        {"chosen_layer": results.collect_labels("decodability", "chosen_layer", SELECTED_LAYER, ("model",))},
    )


def build_figure2_table(results: Results) -> xr.Dataset:
    return results.assemble_table(
        columns.collect_accessibility(results),
        collect_probe_controls(results, "accessibility", "probes", "accessibility"),
        columns.collect_variance_ratio(results),
        results.collect_measure("probe_r", "probes", "probe_r", "test correlation of the probe"),
        _collect_layer_profile(results, "accessibility", "probes", PARAMETER_DIMS),
        _collect_layer_labels(results),
    )


def build_layers_table(results: Results) -> xr.Dataset:
    return results.assemble_table(
        *(
            _collect_layer_profile(results, "accessibility", kind, PARAMETER_DIMS)
            for kind in ("probes", "random_probes")
        ),
        *(
            _collect_layer_profile(results, "decodability", kind, BY_LAW)
            for kind in ("decodability", "random_decodability")
        ),
        collect_raw_control(results, "accessibility", "probes", "accessibility"),
        _collect_layer_labels(results),
    )


def build_confusions_table(results: Results) -> xr.Dataset:
    description, dims = "share of a law's test series given each label", (*BY_LAW, "predicted")
    return results.assemble_table(
        results.collect_measure("confusion", "decodability", "confusion", description, dims, interval=False),
        {"chosen_layer": results.collect_labels("decodability", "chosen_layer", SELECTED_LAYER, ("model",))},
    )


def _collect_layer_profile(results: Results, score: str, kind: str, dims: Dims) -> xr.Dataset:
    suffix, description = ("_random", ", with random weights") if kind.startswith("random_") else ("", "")
    variable, long_name = f"{score}_profile", f"{score} by layer{description}"
    return results.collect_measure(
        variable + suffix, kind, variable, long_name, (*dims, "layer"), interval=False
    )


def _collect_layer_labels(results: Results) -> dict[str, xr.DataArray]:
    names = results.collect_labels("probes", "layer", "name of the layer", BY_LAYER)
    depth = (names["layer"] + 1) / np.maximum((names != "").sum("layer"), 1)
    return {
        "layer_name": names,
        "depth": attach_long_name(
            depth.T.where(names != ""), "fraction of the blocks up to and including this one"
        ),
        "chosen_layer": results.collect_labels("probes", "chosen_layer", SELECTED_LAYER),
    }
