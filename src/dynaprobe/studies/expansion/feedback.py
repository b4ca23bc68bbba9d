"""The last step of the discovery loop: add an accepted direction to the concepts, and measure the heads again.

The loop's four tests read test windows. They therefore get half of the test units, and the heads are scored on
the other half.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Unpack

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.core.progress import track_progress
from dynaprobe.stats.intervals import attach_long_name, build_reason_variable, merge_variables
from dynaprobe.stats.splits import LayerFeatures
from dynaprobe.studies.expansion import discovery
from dynaprobe.studies.expansion.design_matrix import DesignMatrix
from dynaprobe.studies.expansion.fitting import predict_heads
from dynaprobe.studies.expansion.heads import HeadFitter, HeadOptions
from dynaprobe.studies.expansion.names import ADDED_CONCEPTS, EXPANDED
from dynaprobe.studies.expansion.scoring import (
    BootstrapScores,
    compute_losses,
    compute_student_interval,
    count_min_test_units,
    draw_seed_weights,
)
from dynaprobe.studies.expansion.task import ExpansionTask
from dynaprobe.studies.expansion.trial import derive_trial_seed, select_layer

FEEDBACK_HEADS = ("[c]", "[f;c]", EXPANDED)
NONE, ACCEPTED, RANDOM_DIRECTION, TRUE_CONCEPT = ADDED_CONCEPTS
DIRECTION_MEASURES = ("pattern", "usefulness", "hidden_correlation", "shortcut_correlation")
REASONS = {ACCEPTED: "the loop accepts no direction", TRUE_CONCEPT: "the task's mechanism is not known"}


class SeedSearch(NamedTuple):
    """One seed's proposals. `task` withholds the hidden concepts, and has all test units."""

    task: ExpansionTask
    seed: int
    layer: str
    proposals: discovery.DirectionProposals


def split_test_units(task: ExpansionTask) -> tuple[ExpansionTask, ExpansionTask]:
    """Return two copies of `task`, whose test windows are those of alternate units."""
    units = np.unique(task.units[task.scored_rows])

    def select_units(selected_units: Array) -> ExpansionTask:
        mask = np.isin(task.units, selected_units)
        return replace(
            task,
            tests={name: rows[mask[rows]] for name, rows in task.tests.items()},
            paired_rows={
                name: (before[mask[before]], after[mask[before]])
                for name, (before, after) in task.paired_rows.items()
            },
        )

    return select_units(units[::2]), select_units(units[1::2])


def measure_feedback(
    dataset: xr.Dataset,
    features: LayerFeatures,
    tasks: Sequence[ExpansionTask],
    *,
    seed: int,
    draws: int,
    recipes: Sequence[str],
    **options: Unpack[HeadOptions],
) -> xr.Dataset:
    """Run the discovery loop, and score the heads with each of ADDED_CONCEPTS.

    If the task's mechanism is known, its concept and the proxies of that concept and of the shortcut are hidden.
    The arguments are those of `compare_heads`.

    Returns:
        The mean and worst scores and their gains over no added concept, by (recipe, head, added_concept), and
        the measures of the accepted direction with the highest usefulness.
    """
    recipes = list(dict.fromkeys(recipes))
    searches = [
        _search_directions(dataset, features, task, derive_trial_seed(seed, index), recipes[0], options)
        for index, task in enumerate(track_progress(list(tasks), "proposals"))
    ]
    acceptance_task, scoring_task = split_test_units(tasks[0])
    proposals = [search.proposals for search in searches]
    directions = discovery.evaluate_directions(dataset, acceptance_task, proposals)
    is_accepted = directions["offered"].values
    has_direction = bool(is_accepted.any())
    best = int(np.where(is_accepted, directions["usefulness"], -np.inf).argmax())
    # Each seed adds its own direction that is nearest to the accepted one.
    indices = discovery.compute_similarities(proposals)[:, best].argmax(axis=1)
    losses, baselines = zip(
        *(
            _compute_feedback_losses(dataset, features, search, index, has_direction, recipes, options)
            for search, index in zip(track_progress(searches, "heads"), indices, strict=True)
        ),
        strict=True,
    )
    bootstrap = BootstrapScores(
        scoring_task, np.array(losses), np.array(baselines)[:, None, None, None], draws=draws, seed=seed
    )
    direction = directions[list(DIRECTION_MEASURES)].isel(direction=best).reset_coords()
    if not has_direction:
        direction = direction.map(
            lambda value: value.copy(data="" if value.dtype.kind in "UO" else np.nan), keep_attrs=True
        )
    direction["direction"].attrs["long_name"] = "the accepted direction that is added to the concepts"
    return merge_variables(
        _summarize_gains(bootstrap, scoring_task, recipes, seed),
        direction,
        {"accepted_count": attach_long_name(directions["offered"].sum(), "directions that the loop accepts")},
    )


def _search_directions(
    dataset: xr.Dataset,
    features: LayerFeatures,
    task: ExpansionTask,
    seed: int,
    recipe: str,
    options: HeadOptions,
) -> SeedSearch:
    fitter, layer, _ = select_layer(dataset, features, task, seed, recipe, **options)
    if task.mechanism:
        hidden = fitter.design.names[~discovery.select_visible_concepts(fitter.design)]
        task = replace(task, withheld_concepts=(*task.withheld_concepts, *hidden))
    design = DesignMatrix(dataset, np.asarray(features[layer]), split_test_units(task)[0])
    z, visible = design.transform_rows(design.task.scored_rows), np.ones(len(design.names), bool)
    proposals = discovery.propose_directions(design, z, visible, options["residual_penalty"])
    return SeedSearch(task, seed, layer, proposals)


def _compute_feedback_losses(
    dataset: xr.Dataset,
    features: LayerFeatures,
    search: SeedSearch,
    direction_index: int,
    is_accepted: bool,
    recipes: Sequence[str],
    options: HeadOptions,
) -> tuple[Array, Array]:
    """Return the losses, shape (added concept, recipe, head, row), and the baseline's, on the scoring units.

    The losses of an unavailable concept are NaN.
    """
    task, values = split_test_units(search.task)[1], np.asarray(features[search.layer])
    base_fitter = HeadFitter(DesignMatrix(dataset, values, task), search.seed, **options)
    concepts = _build_added_concepts(
        dataset, base_fitter, search.proposals.weights[:, direction_index] if is_accepted else None
    )
    losses = np.full((len(ADDED_CONCEPTS), len(recipes), len(FEEDBACK_HEADS), len(task.scored_rows)), np.nan)
    for name, concept in concepts.items():
        fitter = base_fitter if concept is None else base_fitter.add_concept(name, concept)
        z = fitter.design.transform_rows(task.scored_rows)
        outputs = [
            predict_heads([fitter.fit(head, recipe) for head in FEEDBACK_HEADS], z) for recipe in recipes
        ]
        losses[ADDED_CONCEPTS.index(name)], baseline = compute_losses(
            task, fitter.design.y, task.scored_rows, np.array(outputs)
        )
    return losses, baseline


def _build_added_concepts(
    dataset: xr.Dataset, fitter: HeadFitter, weights: Array | None
) -> Mapping[str, Array | None]:
    """Return the values, shape (window,), of the available concepts. `weights` maps z to the accepted direction."""
    design, task = fitter.design, fitter.design.task
    if weights is None:
        return {NONE: None}
    rows = np.concatenate([task.train, task.validation, task.refit, task.scored_rows])
    z = design.transform_rows(rows)
    random_axis = create_random_stream(fitter.seed, RANDOM_DIRECTION).normal(size=design.width)
    accepted, random = np.zeros((2, dataset.sizes["window"]))
    accepted[rows], random[rows] = z @ weights, fitter.compute_residual(z) @ random_axis
    concepts = {NONE: None, ACCEPTED: accepted, RANDOM_DIRECTION: random}
    if task.mechanism:
        concepts[TRUE_CONCEPT] = dataset["concepts"].sel(concept=task.mechanism[0]).values
    return concepts


def _summarize_gains(
    bootstrap: BootstrapScores, task: ExpansionTask, recipes: Sequence[str], seed: int
) -> xr.Dataset:
    """Return the scores and paired gains, with intervals that resample the seeds and the test units jointly."""
    coords = {"added_concept": list(ADDED_CONCEPTS), "recipe": list(recipes), "head": list(FEEDBACK_HEADS)}
    seed_count, *_, draw_count = bootstrap.mean.shape
    seed_weights = draw_seed_weights(seed_count, draws=draw_count - 1, seed=seed)
    sample_count, variables = min(seed_count, count_min_test_units(task)), []
    for name, values, long_name in (
        ("mean", bootstrap.mean, "mean score over the test environments"),
        ("worst", bootstrap.worst, "score in the worst test environment"),
    ):
        scores = xr.dot(xr.DataArray(values, coords, ("seed", *coords, "draw")), seed_weights, dim="seed")
        scores = scores.transpose("recipe", "head", ...)
        gains = scores - scores.sel(added_concept=NONE, drop=True)
        variables += [
            compute_student_interval(f"{name}_utility", long_name, scores, sample_count),
            compute_student_interval(
                f"{name}_gain", f"{long_name}, less that with no added concept", gains, sample_count
            ),
        ]
    table = merge_variables(*variables)
    is_missing = table["worst_gain"].isnull()
    reason = xr.where(
        is_missing.sel(added_concept=ACCEPTED, drop=True), REASONS[ACCEPTED], REASONS[TRUE_CONCEPT]
    )
    return merge_variables(table, build_reason_variable("worst_gain", xr.where(is_missing, reason, "")))
