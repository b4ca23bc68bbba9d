"""Adds costs and the verdict to each task's comparison, and combines the tasks and encoders."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from dynaprobe.core.names import PROVENANCE_ATTRIBUTES
from dynaprobe.stats.intervals import attach_long_name, build_reason_variable, merge_variables
from dynaprobe.studies.expansion import verdict
from dynaprobe.studies.expansion.names import EXPANDED, PLAIN
from dynaprobe.studies.expansion.scoring import compute_student_interval

NO_ACTIONS, UNKNOWN_MECHANISM = "the task has no actions", "the task's mechanism is not known"
REASONS = {
    "swap_loss": "the task has no known shortcut to swap",
    "nuisance_loss": "the task has no windows with a nuisance added",
    "rare_recall": "no test window is of a rare regime",
    "transition_score": "no test window is marked as a change of regime",
    "precursor_auc": "too few windows are marked as coming before a change of regime",
    "calibration_error": "no test window is of a normal regime",
    "weight_stability": "this head has no linear response to the concepts",
    "mechanism_score": UNKNOWN_MECHANISM,
    "hidden_correlation": UNKNOWN_MECHANISM,
    "shortcut_correlation": "the task has no synthetic shortcut",
    "action_overlap": NO_ACTIONS,
    "least_propensity": NO_ACTIONS,
    "logged_propensity": NO_ACTIONS,
}


class EncoderCost(NamedTuple):
    seconds_per_series: float
    peak_megabytes: float


def build_task_table(comparison: xr.Dataset, encoder: EncoderCost, tuned: xr.Dataset | None) -> xr.Dataset:
    """Return the result of `compare_heads` with costs, the result of `fine_tune_encoder` if any, and the verdict."""
    refitted = comparison["recipe"].str.contains("refit")
    encoder_seconds = comparison["signals"] * encoder.seconds_per_series
    # Only the head [f] needs no concept extraction.
    feature_seconds = encoder_seconds + comparison["concept_seconds"] * (comparison["head"] != PLAIN)
    window_count = comparison["fitting_windows"] + refitted * comparison["refit_windows"]
    costs = {
        "encoder_seconds": (encoder_seconds, "processor seconds per window in the encoder"),
        "second_encoder_seconds": (
            0 * encoder_seconds,
            "processor seconds per window in a second encoder: none is used",
        ),
        "encoder_megabytes": (xr.DataArray(encoder.peak_megabytes), "peak memory while encoding"),
        "head_megabytes": (4e-6 * comparison["parameters"], "memory of the head's fitted numbers"),
        "latency_seconds": (
            feature_seconds + comparison["head_seconds"],
            "processor seconds per window, end to end, in batches",
        ),
        "total_seconds": (
            window_count * feature_seconds + comparison["training_seconds"],
            "processor seconds to encode the fitting windows, extract their concepts and train the head",
        ),
    }
    variables: list[xr.Dataset | dict[str, xr.DataArray]] = [
        {name: attach_long_name(values, long_name) for name, (values, long_name) in costs.items()}
    ]
    if tuned is not None:
        tuned = tuned.isel(refitted=refitted.astype(int))
        draws, unit_count = tuned["tuned_worst_draws"], int(comparison["test_units"])
        long_name = f"worst score in seed 0: {EXPANDED} less the fine-tuned model"
        variables += [
            tuned.drop_dims("draw"),
            compute_student_interval(
                "tuned_worst_score", "the fine-tuned model's worst score", draws, unit_count
            ),
            compute_student_interval(
                "tuned_advantage", long_name, comparison["first_worst_draws"] - draws, unit_count
            ),
        ]
    table = merge_variables(comparison.drop_dims("draw"), *variables)
    by_recipe = [table.sel(recipe=recipe) for recipe in table["recipe"].values]
    answers, evidence = np.array(
        [verdict.evaluate_criteria(recipe_table) for recipe_table in by_recipe]
    ).transpose(2, 0, 1)
    table = table.assign(
        answer=(
            ("recipe", "criterion"),
            answers,
            {"long_name": "whether the expanded head meets the criterion"},
        ),
        evidence=(("recipe", "criterion"), evidence, {"long_name": "the numbers behind the answer"}),
        attribution=(
            "recipe",
            list(map(verdict.describe_attribution, by_recipe)),
            {"long_name": "what c and r each add"},
        ),
        conclusion=(
            "recipe",
            list(map(verdict.derive_conclusion, by_recipe)),
            {"long_name": "what the results support"},
        ),
    )
    reasons = [
        build_reason_variable(name, xr.where(table[name].isnull(), reason, ""))
        for name, reason in REASONS.items()
    ]
    return merge_variables(table.assign_coords(criterion=list(verdict.CRITERIA)), *reasons).drop_attrs(
        deep=False
    )


def aggregate_comparisons(
    files: Mapping[str, Mapping[str, Sequence[xr.Dataset]]], *, stack_encoders: bool
) -> xr.Dataset:
    """Return a table of the study.

    Args:
        files: By encoder and task: the comparison, the features and, optionally, the fine-tuning result.
        stack_encoders: Whether the table has the dimension `encoder`. If not, `files` must have one encoder.
    """
    encoder_tables = {}
    tuned_provenance: dict[str, str] = {}
    for model, tasks in files.items():
        tables = {}
        for task, (comparison, features, *tuned) in tasks.items():
            cost = EncoderCost(
                features.attrs["cpu_seconds"] / features.sizes["series"], features.attrs["peak_megabytes"]
            )
            tables[task] = build_task_table(comparison.load(), cost, tuned[0].load() if tuned else None)
            tuned_provenance |= {
                f"tuned_{name}": result.attrs[name] for result in tuned for name in PROVENANCE_ATTRIBUTES
            }
        provenance = {
            name: ((), features.attrs[name], {"long_name": f"the encoder's {name}"})
            for name in PROVENANCE_ATTRIBUTES
        }
        encoder_tables[model] = combine_task_tables(tables).assign(provenance)
    if stack_encoders:
        return stack_tables(encoder_tables, "encoder").assign_attrs(tuned_provenance)
    ((model, table),) = encoder_tables.items()
    return table.drop_vars(PROVENANCE_ATTRIBUTES).assign_attrs(
        tuned_provenance | {name: table[name].item() for name in PROVENANCE_ATTRIBUTES}, encoder=model
    )


def aggregate_feedback(files: Mapping[str, xr.Dataset], encoder: str) -> xr.Dataset:
    """Return the table `expansion/feedback`, from the result of `measure_feedback` for each task."""
    table = stack_tables(files, "task")
    provenance = {name: table.attrs[name] for name in PROVENANCE_ATTRIBUTES}
    return table.drop_attrs(deep=False).assign_attrs(provenance, encoder=encoder)


def combine_task_tables(tasks: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Stack the tables along `task`, and count the answers and conclusions over the tasks."""
    table = stack_tables(tasks, "task")
    for name, source in {"verdict": "answer", "overall_conclusion": "conclusion"}.items():
        counts = xr.apply_ufunc(
            verdict.format_answer_counts,
            table[source],
            input_core_dims=[["task"]],
            vectorize=True,
            output_dtypes=[object],
        )
        table[name] = attach_long_name(
            counts.astype(str), f"{table[source].attrs['long_name']}, counted over tasks"
        )
    return table


def stack_tables(tables: Mapping[str, xr.Dataset], dim: str) -> xr.Dataset:
    """Concatenate the tables along `dim`, with an outer join that preserves the order of the labels."""
    index_names = {name for table in tables.values() for name in table.indexes}
    labels = {
        name: list(dict.fromkeys(label for table in tables.values() for label in table[name].values.tolist()))
        for name in index_names
    }
    aligned = []
    for table in tables.values():
        fill_values: dict[Hashable, str | bool] = {
            name: "" for name, variable in table.items() if variable.dtype.kind in "UO"
        }
        fill_values |= {
            name: f"this {dim} has no such entry" for name in fill_values if str(name).endswith("_reason")
        }
        aligned.append(table.reindex(labels, fill_value=fill_values | {"offered": False}))
    return xr.concat(
        aligned, xr.Variable(dim, list(tables)), data_vars="all", join="exact", combine_attrs="override"
    )
