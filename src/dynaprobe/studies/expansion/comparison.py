"""Compares the heads on one task: seven families of measures, with intervals over seeds and test units."""

from collections.abc import Callable, Sequence
from typing import Unpack

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dynaprobe.core.arrays import Array
from dynaprobe.core.progress import track_progress
from dynaprobe.stats.intervals import (
    attach_long_name,
    mask_nonpositive,
    merge_variables,
)
from dynaprobe.stats.splits import LayerFeatures
from dynaprobe.studies.expansion.diagnostics import BLOCKS, REPRESENTATIONS
from dynaprobe.studies.expansion.discovery import evaluate_directions
from dynaprobe.studies.expansion.heads import HeadOptions
from dynaprobe.studies.expansion.names import EXPANDED, list_head_names
from dynaprobe.studies.expansion.scoring import (
    BootstrapScores,
    compute_chance_score,
    compute_student_interval,
    count_min_test_units,
    draw_seed_weights,
)
from dynaprobe.studies.expansion.task import ExpansionTask
from dynaprobe.studies.expansion.trial import TrialResult, derive_trial_seed, fit_heads, measure_trial

SCORE_NAMES = {
    "classes": "balanced accuracy",
    "values": "share of squared error removed",
    "actions": "share of regret avoided",
}
# The intervals of these measures resample only the seeds.
SEED_MEASURES = {
    "rare_recall": (("head",), "share of the rare windows that the head gets right"),
    "transition_score": (("head",), "score on the windows at a change of regime"),
    "calibration_error": (("head",), "calibration error in the ordinary environment's normal regime"),
    "masking_loss": (("head", "block"), "ordinary score lost when the block is set to its mean"),
    "permutation_loss": (
        ("head", "block"),
        "ordinary score lost when the block is permuted given the other concepts",
    ),
    "linear_probe": (("representation",), "mean score of a linear probe fitted on balanced data"),
    "mlp_probe": (("representation",), "mean score of a perceptron fitted on balanced data"),
    "precursor_auc": (
        ("representation",),
        "area under the ROC curve of a probe for a coming change of regime",
    ),
    "layer_merit": (
        ("layer",),
        "the plain head's balanced accuracy, or less its squared error, on validation",
    ),
    "residual_rank": ((), "effective rank (participation ratio) of the training residual"),
    "subspace_overlap": (
        ("environment",),
        "overlap of the residual's leading 8 directions with those in training",
    ),
    "mechanism_score": (("environment",), "score of a head on the true mechanism alone"),
    "training_seconds": (("recipe", "head"), "processor seconds to choose a layer and fit the head"),
    "head_seconds": (("head",), "processor seconds per window to apply the head"),
}
MIN_PROPENSITY = 0.1


def compare_heads(
    dataset: xr.Dataset,
    features: LayerFeatures,
    tasks: Sequence[ExpansionTask],
    *,
    seed: int,
    draws: int,
    recipes: Sequence[str],
    **options: Unpack[HeadOptions],
) -> xr.Dataset:
    """Fit and measure every head with every recipe, for each seed of a task.

    Args:
        dataset: The windows and their concepts, from `build_window_dataset`.
        features: The encoder's pooled activations by layer, each of shape (series, width).
        tasks: The task for each seed.
        seed: The seed of the random projections, the perceptrons and the bootstrap.
        draws: The number of bootstrap draws.
        recipes: The recipes to compare. The diagnostics use the first.
        options: The transform, rank and ridge penalty of the residual.

    Returns:
        The measures with their intervals, which `build_task_table` turns into a verdict.
    """
    trials, recipes = [], list(dict.fromkeys(recipes))
    for seed_index, task in enumerate(track_progress(list(tasks), "seeds")):
        fitted = fit_heads(dataset, features, task, derive_trial_seed(seed, seed_index), recipes, **options)
        trials.append(measure_trial(fitted, "block" in recipes[0]))
    design, task = fitted.fitter.design, tasks[0]
    coords = {
        "seed": range(len(tasks)),
        "recipe": recipes,
        "head": list_head_names(options["residual"]),
        "environment": list(task.tests),
        "block": list(BLOCKS),
        "representation": list(REPRESENTATIONS),
        "layer": list(features),
        "concept": design.names,
    }
    seed_weights = draw_seed_weights(len(tasks), draws=draws, seed=seed)

    def to_data_array(values: ArrayLike | Sequence[Array], *dims: str) -> xr.DataArray:
        return xr.DataArray(values, {dim: coords[dim] for dim in dims if dim in coords}, dims)

    def summarize_over_seeds(name: str, dims: Sequence[str], long_name: str) -> xr.Dataset:
        values = to_data_array([trial.measures[name] for trial in trials], "seed", *dims)
        return compute_student_interval(name, long_name, xr.dot(values, seed_weights), len(tasks))

    weights = to_data_array(
        [trial.concept_weights for trial in trials], "seed", "recipe", "head", "concept", "output"
    )
    response = weights.sel(recipe=recipes[0], head=EXPANDED, drop=True).mean("seed")
    descriptive_variables = {
        "chosen_layer": (
            to_data_array([trial.layer for trial in trials], "seed"),
            "layer chosen on validation",
        ),
        "choice": (
            to_data_array([trial.choices for trial in trials], "seed", "recipe", "head"),
            "settings chosen on validation",
        ),
        "width": (
            to_data_array(trials[0].measures["width"], "head"),
            "inputs of the head, in the first seed",
        ),
        "parameters": (
            to_data_array(trials[0].measures["parameters"], "head"),
            "fitted numbers, in the first seed",
        ),
        "concept_weight": ((response**2).sum("output") ** 0.5, "size of the expanded head's mean response"),
        "concept_channel": (to_data_array(design.channels, "concept"), "channel of the concept"),
        "score_name": (to_data_array(SCORE_NAMES[task.kind]), "what the score is"),
        "chance_score": (
            to_data_array(compute_chance_score(task)),
            "score of a constant guess in the ordinary environment",
        ),
        "test_windows": (to_data_array(list(map(len, task.tests.values())), "environment"), "test windows"),
        "test_units": (
            to_data_array(count_min_test_units(task)),
            "independent units in the smallest test environment",
        ),
        "fitting_windows": (
            to_data_array(len(task.train) + len(task.validation)),
            "training and validation windows",
        ),
        "refit_windows": (to_data_array(len(task.refit)), "windows of the balanced refit"),
        "concept_seconds": (dataset["concept_seconds"], dataset["concept_seconds"].attrs["long_name"]),
        "signals": (to_data_array(dataset.sizes["signal"]), "signals in a window"),
        "cache_bytes": (
            to_data_array(dataset.sizes["signal"] * sum(layer[0].nbytes for layer in features.values())),
            "bytes of stored features per window",
        ),
        **{
            name: (to_data_array(values, "environment"), long_name)
            for name, (values, long_name) in _compute_action_overlap(task).items()
        },
    }
    discovery_results = {
        name: evaluate_directions(dataset, task, [trial.proposals[name] for trial in trials])
        for name in trials[0].proposals
    }
    return merge_variables(
        *_summarize_scores(task, trials, to_data_array, seed_weights, seed),
        *(summarize_over_seeds(name, *long_name) for name, long_name in SEED_MEASURES.items()),
        _compute_weight_stability(weights, seed_weights),
        {
            name: attach_long_name(values, long_name)
            for name, (values, long_name) in descriptive_variables.items()
        },
        xr.concat(discovery_results.values(), xr.Variable("vocabulary", list(discovery_results))),
    )


def _summarize_scores(
    task: ExpansionTask,
    trials: Sequence[TrialResult],
    to_data_array: Callable[..., xr.DataArray],
    seed_weights: xr.DataArray,
    seed: int,
) -> list[xr.Dataset | dict[str, xr.DataArray]]:
    """Return the test scores, with intervals that resample the seeds and the test units jointly."""
    loss, baseline = (
        np.array([trial.loss for trial in trials]),
        np.array([trial.baseline for trial in trials])[:, None, None],
    )
    bootstrap = BootstrapScores(task, loss, baseline, draws=seed_weights.sizes["draw"] - 1, seed=seed)
    sample_count, dims = min(len(trials), count_min_test_units(task)), ("seed", "recipe", "head", "draw")
    mean, worst, regime = (
        to_data_array(draws, *dims)
        for draws in (bootstrap.mean, bootstrap.worst, bootstrap.score_worst_regime())
    )
    measures = {
        "mean_utility": (mean, "mean score over the test environments"),
        "worst_utility": (worst, "score in the worst test environment"),
        "regime_utility": (regime, "score in the worst regime"),
        "environment_score": (
            to_data_array(bootstrap.environments, "environment", *dims),
            "score in the environment",
        ),
        "swap_loss": (
            to_data_array(bootstrap.compute_paired_loss(task.paired_rows.get("swap")), *dims),
            "score lost when the shortcut is swapped",
        ),
        "nuisance_loss": (
            to_data_array(bootstrap.compute_paired_loss(task.paired_rows.get("nuisance")), *dims),
            "score lost when a nuisance is added to the same windows",
        ),
    }
    variables: dict[str, xr.DataArray] = {}
    for name in ("mean", "worst", "regime"):
        values, long_name = measures[f"{name}_utility"]
        advantage = values.sel(head=EXPANDED, drop=True) - values
        measures[f"{name}_advantage"] = advantage, f"{long_name}: the expanded head's less this head's"
        variables[f"{name}_seeds_ahead"] = attach_long_name(
            (advantage.isel(draw=0) > 0).sum("seed"),
            f"seeds in which the expanded head has the higher {long_name}",
        )
        variables[f"{name}_score"] = attach_long_name(
            values.isel(recipe=0, draw=0, drop=True).T, f"{long_name}, in the first recipe"
        )
    variables["first_worst_draws"] = attach_long_name(
        worst.isel(seed=0, drop=True).sel(head=EXPANDED, drop=True),
        "the expanded head's worst score in seed 0, by draw",
    )
    averaged = {
        name: ((draws * seed_weights).sum("seed", skipna=False), long_name)
        for name, (draws, long_name) in measures.items()
    }
    return [
        variables,
        *(
            compute_student_interval(name, long_name, draws, sample_count)
            for name, (draws, long_name) in averaged.items()
        ),
    ]


def _compute_weight_stability(weights: xr.DataArray, seed_weights: xr.DataArray) -> xr.Dataset:
    weight_dims = ["concept", "output"]
    unit_weights = weights / mask_nonpositive(np.sqrt(xr.dot(weights, weights, dim=weight_dims)))
    cosines, other_weights = (
        xr.dot(unit_weights, unit_weights.rename(seed="other"), dim=weight_dims),
        seed_weights.rename(seed="other"),
    )
    pairs = seed_weights * other_weights * (cosines["seed"] < cosines["other"])
    mean = xr.dot(cosines, pairs) / mask_nonpositive(pairs.sum(["seed", "other"]))
    long_name = "mean cosine between two seeds' responses to the concepts"
    return compute_student_interval("weight_stability", long_name, mean, seed_weights.sizes["seed"])


def _compute_action_overlap(task: ExpansionTask) -> dict[str, tuple[list[float], str]]:
    """Return the coverage of the actions by the training policy in each test environment, with long names."""
    if task.propensities is None or task.logged_actions is None:
        min_propensity = logged_propensity = np.full(len(task.units), np.nan)
    else:
        min_propensity, logged_propensity = (
            task.propensities.min(axis=1),
            task.propensities[np.arange(len(task.logged_actions)), task.logged_actions],
        )
    return {
        "least_propensity": (
            [min_propensity[rows].min() for rows in task.tests.values()],
            "least probability of any action",
        ),
        "action_overlap": (
            [np.heaviside(min_propensity[rows] - MIN_PROPENSITY, 1).mean() for rows in task.tests.values()],
            f"share of windows where every action has a training probability of {MIN_PROPENSITY} or more",
        ),
        "logged_propensity": (
            [logged_propensity[rows].mean() for rows in task.tests.values()],
            "mean probability that the training policy gives the action logged here",
        ),
    }
