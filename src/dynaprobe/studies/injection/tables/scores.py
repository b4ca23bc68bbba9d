"""The tables of the gains and probe correlations of injected components."""

from dataclasses import replace
from typing import TYPE_CHECKING

import xarray as xr

from dynaprobe.analysis.response.injection import INJECTION_SCORES
from dynaprobe.stats.intervals import attach_long_name
from dynaprobe.studies.common.injected_responses import FORECAST_ATTRIBUTES
from dynaprobe.studies.common.layout import Dims
from dynaprobe.studies.common.probe_controls import collect_probe_controls, collect_raw_control

if TYPE_CHECKING:
    from dynaprobe.tables.results import Results

CELL_DIMS = ("model", "dataset", "component", "strength")
DATASET_DIMS = ("dataset",)
PROBE_R = "test correlation of the probe"
NOT_RECORDED = "the result was made by an earlier version, which did not compute this measure"
# The attributes of a data set's matched pairs that the tables copy, with their long names.
WINDOW_COUNTS = {
    "channels": "number of channels",
    "windows_requested": "number of test windows asked for",
    "windows_available": "number of usable test windows",
    "skipped_gap": "number of windows skipped for a gap",
    "skipped_missing": "number of windows skipped for a missing value",
    "skipped_flat": "number of windows skipped for a flat context",
    "skipped_canceled": "number of linear windows skipped because the injected trend cancels them",
}
NOTES = {"notes": "what was assumed in reading the file", "window_notes": "where the test windows come from"}


def build_figure7_table(results: Results) -> xr.Dataset:
    return results.assemble_table(
        *(
            _mark_unrecorded(results, name).collect_with_differences(
                name, "data_responses", name, INJECTION_SCORES[name], CELL_DIMS
            )
            for name in ("gain", "raw_gain")
        ),
        results.collect_with_differences("probe_r", "data_probes", "probe_r", PROBE_R, CELL_DIMS),
        collect_raw_control(results, "probe_r", "data_probes", PROBE_R, CELL_DIMS),
        *_collect_scores(results, "sign_agreement", "error", "gain_no_injection", "gain_shuffled", "mase"),
        _collect_window_counts(results),
        _collect_forecast_attributes(results),
    )


def build_injection_controls_table(results: Results) -> xr.Dataset:
    return results.assemble_table(
        results.collect_measure("probe_r", "data_probes", "probe_r", PROBE_R, CELL_DIMS),
        collect_probe_controls(results, "probe_r", "data_probes", PROBE_R, CELL_DIMS),
        *_collect_scores(results, "gain", "raw_gain", "sign_agreement", "direction", "error"),
        _collect_window_counts(results),
        _collect_forecast_attributes(results),
    )


def _mark_unrecorded(results: Results, name: str) -> Results:
    """Return `results` with a reason in place of each response file that lacks the measure `name`."""
    placeholders = {
        ("data_responses", *cell): xr.Dataset(attrs={"not_applicable": NOT_RECORDED})
        for cell, scores in results.select_results("data_responses").items()
        if name not in scores
    }
    return replace(results, files={**results.files, **placeholders})


def _collect_scores(results: Results, *names: str) -> list[xr.Dataset]:
    return [
        _mark_unrecorded(results, name).collect_measure(
            name, "data_responses", name, INJECTION_SCORES[name], CELL_DIMS
        )
        for name in names
    ]


def _collect_forecast_attributes(results: Results) -> dict[str, xr.DataArray]:
    return {
        name: attach_long_name(
            _collect_attribute(results, name, "", "data_responses", CELL_DIMS[:2]), long_name
        )
        for name, long_name in FORECAST_ATTRIBUTES.items()
    }


def _collect_attribute(
    results: Results, name: str, default: str | int, kind: str = "data_pairs", dims: Dims = DATASET_DIMS
) -> xr.DataArray:
    values = (
        (cell, result.attrs.get(name, default)) for cell, result in results.select_results(kind).items()
    )
    return results.align_values(values, dims, default)


def _collect_window_counts(results: Results) -> dict[str, xr.DataArray]:
    sizes = ((cell, pairs.sizes["series"]) for cell, pairs in results.select_results("data_pairs").items())
    counts = {
        "windows": (results.align_values(sizes, DATASET_DIMS, 0), "number of test windows"),
        "blocks": (
            results.stack_variable("data_responses", "blocks", DATASET_DIMS, 0),
            "number of blocks that the gain resamples",
        ),
        "probe_blocks": (
            results.stack_variable("data_probes", "probe_blocks", DATASET_DIMS, 0),
            "number of blocks that the probe resamples",
        ),
    } | {name: (_collect_attribute(results, name, 0), long_name) for name, long_name in WINDOW_COUNTS.items()}
    return {
        name: attach_long_name(values.astype(int), long_name) for name, (values, long_name) in counts.items()
    } | {
        name: attach_long_name(_collect_attribute(results, name, ""), long_name)
        for name, long_name in NOTES.items()
    }
