"""Small results of every kind, whose values encode the cell that they belong to."""

from functools import cache

import numpy as np
import xarray as xr

from dynaprobe.analysis.response.gains import MEASURE_NAMES
from dynaprobe.analysis.steering.edit_scores import EDIT_COMPARISONS
from dynaprobe.laws.banks import generate_law_dataset
from dynaprobe.laws.catalogue import find_law
from dynaprobe.laws.reference import compute_dataset_reference
from dynaprobe.tables import TABLES, build_table
from dynaprobe.tables.results import Results

SHALLOW, DEEP, BASELINE = "=1+1", r"$\broken{x_1$ <script>", "../baseline"
DATASET, SHORT_FILE = "_sales $x^$", "@short"
LAWS = [find_law("LS"), find_law("TW")]
NO_LAYERS, TOO_SHORT, TOO_SMALL = "it has no layers", "the file is too short", "the response is too small"

SCORES = {SHALLOW: 0.1, DEEP: 0.2, BASELINE: 0.3, "": 0.0}
LAYERS = {SHALLOW: ["b", "a"], DEEP: ["x", "y", "z"], "": ["raw"]}
VARIANTS = {"random": -0.05, "wide": 0.05}
# What each label adds to a value.
OFFSETS = {
    "LS": 0.01,
    "TL": 0.02,
    "TH": 0.03,
    "TW": 0.04,
    "sinusoid": 0.001,
    "deployed": 0.5,
    "reference": 0.7,
}
EDITS = ["matched", "local", "projected", "deployed", "fixed", "output_only", "reference"]
REFITS = ["damping_tenth", "damping_tenfold", "shuffled", "steering", "induced"]
REFITS += ["discovery_eighth", "discovery_quarter", "discovery_half"]
AXES = {
    "step": ["small", "middle", "large"],
    "noise_factor": [1.0, 0.5, 2.0],
    "rank": [1, 2, 4],
    "period": [4.0, 32.0, 512.0],
    "component": ["trend", "sinusoid"],
    "strength": [0.5, 1.0],
    "law": ["LS", "TW"],
    "predicted": ["LS", "TW"],
}
DRAWS = np.array([0, -0.01, 0, 0.01])
INJECTION_DIMS = "component strength"
# By kind of result: its variables, by their dimensions.
LAYOUTS = {
    "probes": {
        "parameter": "accessibility accessibility_shuffled probe_r",
        "parameter layer": "accessibility_profile",
    },
    "decodability": {
        "": "mean_decodability",
        "law": "decodability decodability_shuffled",
        "law layer": "decodability_profile",
        "law predicted": "confusion",
    },
    "responses": {
        "parameter": "response state_only response_above_state_only mase response_pooled",
        "parameter step": " ".join(["response_by_step", *MEASURE_NAMES]),
        "parameter noise_factor": "response_by_noise",
    },
    "matched_responses": {"parameter": "state_matched_response state_matched_error"},
    "spectra": {"period": "accessibility response state_matched_response state_matched_error state_only"},
    "null_profiles": {"parameter": "k90_null k90_null_is_lower_bound", "parameter rank": "null_gain"},
    "depths": {
        "layer": "depth",
        "parameter layer": "deployed_gain output_only_gain deployed_above_output_only error_below_output_only",
    },
    "profiles": {
        "layer": "depth state_size",
        "parameter layer": "local_gain local_raw_gain small_edit_gain k90 k90_is_lower_bound",
        "parameter layer rank": "projected_gain",
    },
    "edits": {
        "kind parameter": " ".join(MEASURE_NAMES),
        "parameter": " ".join([*EDIT_COMPARISONS, "chosen_rank", "edit_size"]),
        "parameter along": "cross_gain",
    },
    "diagnostics": {"kind parameter": "gain error", "parameter": "cosine norm_ratio row_space_share"},
    "data_probes": {"": "probe_blocks", INJECTION_DIMS: "probe_r probe_r_shuffled"},
    "data_responses": {
        "": "blocks",
        INJECTION_DIMS: "gain raw_gain sign_agreement error direction gain_no_injection gain_shuffled mase",
    },
    "features": {},
    "forecasts": {},
    "directions": {},
}
FORECAST_KINDS = ("responses", "matched_responses", "spectra", "null_profiles", "data_responses", "forecasts")


def build_result(kind, model, source, shift=0.0):
    codes = {law.code: law.codes for law in LAWS}.get(source, [])
    axes = AXES | {"parameter": codes, "along": codes, "layer": LAYERS.get(model, [])}
    axes["kind"] = REFITS if kind == "diagnostics" else EDITS
    variables, used_dims = {}, set()
    for dims, names in LAYOUTS[kind].items():
        used_dims |= set(dims := dims.split())
        offsets = np.ix_(*([OFFSETS.get(label, 0.0) for label in axes[dim]] for dim in dims))
        for name in names.split():
            value = np.asarray(sum(offsets) + (0.4 if name == "state_only" else SCORES[model]) + shift)
            value = value * np.nan if source == "LS" and name.endswith("response") else value
            variables |= {
                name + suffix: (dims, value + offset)
                for suffix, offset in (("", 0), ("_low", -0.01), ("_high", 0.01))
            }
            variables[f"{name}_draws"] = [*dims, "draw"], value[..., None] + DRAWS
    if kind == "responses":
        variables["response_reason"] = "parameter", [TOO_SMALL if source == "LS" else ""] * len(codes)
    if kind == "spectra":
        variables |= {f"{name}_reason": ("period", [""] * 3) for name in LAYOUTS[kind]["period"].split()}
    if kind == "matched_responses":
        variables["state_matched_response_reason"] = (
            "parameter",
            [TOO_SMALL if source == "LS" else ""] * len(codes),
        )
    if kind in ("probes", "edits", "decodability"):
        variables["chosen_layer"] = LAYERS[model][-1]
    variables |= {name: 7 for name in ("blocks", "probe_blocks") if name in variables}
    cost = {"seconds": 1 + len(codes), "cpu_seconds": 1.0, "peak_megabytes": 100 * len(codes), "threads": 1}
    return xr.Dataset(variables, {dim: axes[dim] for dim in used_dims}, cost)


@cache
def build_pair_files():
    """Return real datasets and conditional references of the laws."""
    files, shared = {}, {"seed": 0, "context": 128, "horizon": 8}
    for law in LAWS:
        probe = generate_law_dataset(law, "probe", **shared, train=1, validation=1, test=8)
        pairs = generate_law_dataset(law, "pairs", **shared, count=4, noisy_count=4, futures=0)
        geometry = generate_law_dataset(
            law, "geometry", **shared, discovery=2, selection=2, evaluation=5, step="middle"
        )
        files["pairs", "", law.code], files["geometry_pairs", "", law.code] = pairs, geometry
        files["probe_reference", "", law.code] = compute_dataset_reference(law, "probe", probe)
        files["pair_reference", "", law.code] = compute_dataset_reference(law, "pairs", pairs)
    return files


def build_injection_pairs():
    """Window i has a future i deviations from its context's mean."""
    windows = np.array([4.0, 2, 0, 1, 3])[:, None]
    setting = np.arange(1, 5).reshape(2, 2, 1, 1)
    variables = {
        "context": (("series", "time"), np.tile([-1.0, 1], (5, 16))),
        "context_b": (("component", "strength", "series", "time"), np.zeros((2, 2, 5, 32))),
        "future": (("series", "horizon"), windows * np.ones(8)),
        "reference": (("component", "strength", "series", "horizon"), setting * windows * np.ones(8)),
        "deviation": ("series", np.ones(5)),
    }
    coords = {dim: AXES[dim] for dim in INJECTION_DIMS.split()} | {"channel": ("series", list("abcde"))}
    return xr.Dataset(variables, coords, {"notes": "Costs are in $ and $.", "skipped_gap": 3})


@cache
def build_results(models=(SHALLOW, DEEP, BASELINE)):
    files, pairs_dataset = dict(build_pair_files()), build_injection_pairs()
    for kind in {kind for table in TABLES.values() for kind in table.kinds}:
        variant, _, base = kind.partition("_") if kind.startswith((*VARIANTS, "raw")) else ("", "", kind)
        sources = (
            [DATASET, SHORT_FILE]
            if "data_" in kind
            else [""]
            if base in ("decodability", "spectra")
            else ["LS", "TW"]
        )
        for model in (
            [] if base not in LAYOUTS else [""] if variant == "raw" or base == "null_profiles" else models
        ):
            for source in ["TW"] if variant == "wide" else sources:
                if model == BASELINE and base not in FORECAST_KINDS:
                    result = xr.Dataset(attrs={"not_applicable": NO_LAYERS})
                elif (base, source) == ("data_probes", SHORT_FILE):
                    result = xr.Dataset(attrs={"not_applicable": TOO_SHORT})
                else:
                    result = build_result(base, model, source, VARIANTS.get(variant, 0.0))
                files[kind, model, source] = result.assign_attrs(
                    checkpoint=f"hub/{model}", revision=f"r{model}"
                )
    for (kind, model, source), result in list(files.items()):
        if kind == "edits" and model != BASELINE:
            pairs = files["geometry_pairs", "", source].isel(series=slice(-5, None), step=0, drop=True)
            change = result["gain"] * pairs["reference"]
            files[kind, model, source] = result.assign(change=change, forecast=pairs["future"])
    for dataset in (DATASET, SHORT_FILE):
        files["data_pairs", "", dataset] = pairs_dataset
        for model in models:
            forecasts = {
                "forecast": pairs_dataset["future"],
                "forecast_b": pairs_dataset["future"] + SCORES[model] * pairs_dataset["reference"],
            }
            files["data_forecasts", model, dataset] = xr.Dataset(forecasts)
    return Results(files, models, LAWS, [DATASET, SHORT_FILE])


def build_from_declared_kinds(name, all_results):
    """Build a table from only the kinds of result that it declares."""
    files = {key: file for key, file in all_results.files.items() if key[0] in TABLES[name].kinds}
    declared_results = Results(files, all_results.models, all_results.laws, all_results.datasets)
    return build_table(name, declared_results, **({"draws": 20, "seed": 0} if name == "references" else {}))


@cache
def get_table(name, models=(SHALLOW, DEEP, BASELINE)):
    return build_from_declared_kinds(name, build_results(models))
