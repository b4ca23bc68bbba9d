"""Combines the probe results into the study's tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from dynaprobe.core.names import PROVENANCE_ATTRIBUTES
from dynaprobe.stats.intervals import (
    INTERVAL_SUFFIXES,
    attach_long_name,
    build_reason_variable,
    merge_variables,
    paired_differences,
    summarize_draws,
)
from dynaprobe.studies.shifts.experiments import BASELINES, RANDOM_SUFFIX, STATISTICS, TOO_SHORT, Analysis

DIMENSION_LONG_NAMES = {
    "method": "model or baseline",
    "other_method": "method that is subtracted",
    "length_method": "model or baseline, with the models that take only other lengths",
    "model": "model that the settings name",
    "dataset": "data set",
    **dict.fromkeys(
        ["strength", "random_phi_strength", "length_strength"], "strength of the shift (1 is strongest)"
    ),
    **dict.fromkeys(["actual", "actual_extended"], "class of the window"),
    **dict.fromkeys(["predicted", "predicted_extended"], "class that the probe names"),
    "shift": "kind of shift",
    "length": "steps in a window",
    **dict.fromkeys(["phi", "example_phi"], "autoregressive coefficient"),
}
EXAMPLE_PHIS = [0.6, 0.9, 1.0, 1.1]


@dataclass(frozen=True)
class ProbeResults:
    """The inputs of a table.

    Attributes:
        files: The probe results by experiment and reader.
        models: The name and checkpoint of each model, by key.
        exclusion_reasons: Why a model does not accept a window length, by key and length.
    """

    files: Mapping[tuple[str, str], xr.Dataset]
    models: Mapping[str, Mapping[str, str]]
    exclusion_reasons: Mapping[str, Mapping[int, str]]

    def list_scores(self, experiment: str, suffix: str = "") -> list[xr.Dataset]:
        """Return the scores of the readers `key + suffix` that ran in `experiment`, followed by the baselines'."""
        readers = [*(key + suffix for key in self.models), STATISTICS]
        files = [self.files[experiment, reader] for reader in readers if (experiment, reader) in self.files]
        return [file.drop_attrs(deep=False) for file in files if "not_applicable" not in file.attrs]

    def get_exclusion_reason(self, experiment: str, key: str, length: int) -> str:
        file = self.files.get((experiment, key))
        return self.exclusion_reasons[key][length] if file is None else file.attrs.get("not_applicable", "")

    def describe_models(self, experiment: str, length: int) -> xr.Dataset:
        recorded = {reader: file.attrs for (_, reader), file in self.files.items()}
        # A model that ran in no experiment has no recorded provenance, so the configured checkpoint is used.
        descriptions = [
            {"revision": "", **model, **recorded.get(key, {})} for key, model in self.models.items()
        ]
        coords = {
            name: ("model", [model[name] for model in descriptions], {"long_name": name})
            for name in PROVENANCE_ATTRIBUTES
        }
        reasons = [self.get_exclusion_reason(experiment, key, length) for key in self.models]
        return xr.Dataset(
            {"left_out": ("model", reasons, {"long_name": "why the model is not a method, if it is not"})},
            {"model": [model["name"] for model in descriptions], **coords},
            {"window_length": length},
        )


def build_simulated_table(
    results: ProbeResults,
    analyses: Sequence[Analysis],
    get_dataset: Callable[[str], xr.Dataset],
    length: int,
    lengths: Sequence[int],
) -> xr.Dataset:
    """Return a table of simulated windows, with the variables of each of `analyses`.

    Args:
        results: The probe results of the jobs that `list_probe_jobs` yields for `analyses`.
        analyses: The analyses to include.
        get_dataset: Returns the dataset of an experiment in EXAMPLE_EXPERIMENTS.
        length: The window length of all analyses but the length sweep.
        lengths: The window lengths of the length sweep.
    """
    builders: dict[Analysis, Callable[[], xr.Dataset]] = {
        "strength": lambda: _build_strength_sweep(results, get_dataset("fixed")),
        "random_phi": lambda: _build_random_phi_sweep(results),
        "length": lambda: _build_length_sweep(results, lengths),
        "random_weights": lambda: _compare_random_weights(results, f"length-{length}"),
        "persistence": lambda: _build_persistence_sweep(results, get_dataset("persistence")),
    }
    experiment = next(
        name for name, _ in results.files if not name.startswith("length-") or name == f"length-{length}"
    )
    return _merge_with_long_names(
        *(builders[name]() for name in analyses), results.describe_models(experiment, length)
    )


def build_real_table(results: ProbeResults, datasets: Mapping[str, str], length: int) -> xr.Dataset:
    """Return the table `shifts/real`. `datasets` maps each data set's key to its name."""
    experiments = [f"real/{key}" for key in datasets]
    tables = [
        _add_paired_differences(_concatenate_methods(results.list_scores(experiment)))
        for experiment in experiments
    ]
    counts = {
        name: (
            "dataset",
            [results.files[experiment, STATISTICS].attrs[name] for experiment in experiments],
            {"long_name": long_name},
        )
        for name, long_name in (
            ("test_windows", "test windows per class"),
            ("test_blocks", "blocks that they fall in"),
        )
    }
    table = xr.concat(tables, "dataset").assign_coords(dataset=list(datasets.values())).assign(counts)
    return _merge_with_long_names(table, results.describe_models(experiments[0], length))


def explain_missing_limits(table: xr.Dataset) -> str:
    """Return the reason if the series is too short for any detection limit, and "" otherwise."""
    reason = str(table["detection_limit_reason"].values.flat[0])
    return reason if reason.startswith(TOO_SHORT) else ""


def _concatenate_methods(scores: Sequence[xr.Dataset]) -> xr.Dataset:
    return xr.concat(scores, "method", join="exact")


def _add_paired_differences(scores: xr.Dataset) -> xr.Dataset:
    """Replace the draws with paired differences between methods, which all use the same bootstrap draws."""
    long_name = "macro-F1 of the method minus that of the other"
    differences = paired_differences(scores["macro_f1_draws"], "macro_f1_difference", long_name, dim="method")
    return merge_variables(scores.drop_dims("draw"), differences)


def _add_prefix(scores: xr.Dataset, prefix: str, condition: str) -> xr.Dataset:
    return xr.Dataset(
        {
            f"{prefix}_{name}": attach_long_name(variable, f"{variable.long_name} ({condition})")
            for name, variable in scores.items()
        }
    )


def _build_length_sweep(results: ProbeResults, lengths: Sequence[int]) -> xr.Dataset:
    methods = [*(model["name"] for model in results.models.values()), *BASELINES]
    variable_names = [f"macro_f1{suffix}" for suffix in INTERVAL_SUFFIXES]
    scores = [
        _concatenate_methods(results.list_scores(f"length-{length}"))[variable_names].reindex(
            {"method": methods}
        )
        for length in lengths
    ]
    reasons = [
        [results.get_exclusion_reason(f"length-{length}", key, length) for length in lengths]
        for key in results.models
    ]
    reasons += [[""] * len(lengths)] * len(BASELINES)
    table = merge_variables(
        _add_prefix(xr.concat(scores, "length").transpose("method", ...), "length", "length sweep"),
        build_reason_variable("length_macro_f1", xr.DataArray(reasons, dims=("method", "length"))),
    )
    return table.assign_coords(length=list(lengths)).rename(
        method="length_method", strength="length_strength"
    )


def _compare_random_weights(results: ProbeResults, experiment: str) -> xr.Dataset:
    """Return each model's macro-F1 with random weights in `experiment`, and the pretrained model's advantage."""
    pretrained, randomized = (
        _concatenate_methods(results.list_scores(experiment, suffix))["macro_f1_draws"]
        for suffix in ("", RANDOM_SUFFIX)
    )
    randomized = randomized.assign_coords(method=pretrained["method"])
    has_weights = ~pretrained["method"].isin(BASELINES)
    scores = {
        "macro_f1_random": (randomized, "macro-F1 with random weights"),
        "macro_f1_trained": (
            pretrained,
            "macro-F1 with trained weights, on the windows of the random weights",
        ),
        "macro_f1_above_random": (
            pretrained - randomized,
            "macro-F1 of the pretrained model minus that with random weights",
        ),
    }
    return merge_variables(
        *(
            summarize_draws(name, draws.where(has_weights), long_name)
            for name, (draws, long_name) in scores.items()
        ),
        *(
            build_reason_variable(name, xr.where(has_weights, "", "a baseline has no weights"))
            for name in scores
        ),
    ).rename(strength="length_strength")


def _build_strength_sweep(results: ProbeResults, dataset: xr.Dataset) -> xr.Dataset:
    """Return the scores, and the first window of each class at the largest strength."""
    windows = dataset["context"][: len(np.unique(dataset["kind"])) - 1, 0].values
    return _add_paired_differences(_concatenate_methods(results.list_scores("fixed"))).assign(
        example=(("actual_extended", "time"), windows, {"long_name": "a window at the strongest shift"})
    )


def _build_random_phi_sweep(results: ProbeResults) -> xr.Dataset:
    scores = _concatenate_methods(results.list_scores("random")).rename(strength="random_phi_strength")
    names = [
        "confusion",
        "chosen_layer",
        *(name + suffix for name in ("macro_f1", "macro_f1_last") for suffix in INTERVAL_SUFFIXES),
    ]
    return _add_prefix(scores[names], "random_phi", "ϕ drawn per window")


def _build_persistence_sweep(results: ProbeResults, dataset: xr.Dataset) -> xr.Dataset:
    """Return the scores, and the first window of each of EXAMPLE_PHIS."""
    windows = dataset["context"][np.isin(dataset["phi"], EXAMPLE_PHIS), 0].values
    return (
        _concatenate_methods(results.list_scores("persistence"))
        .assign(
            persistence_example=(("example_phi", "time"), windows, {"long_name": "a window with no shift"})
        )
        .assign_coords(example_phi=EXAMPLE_PHIS)
    )


def _merge_with_long_names(*tables: xr.Dataset) -> xr.Dataset:
    table = merge_variables(*tables)
    for dim in DIMENSION_LONG_NAMES.keys() & table.coords.keys():
        table[dim].attrs["long_name"] = DIMENSION_LONG_NAMES[dim]
    return table
