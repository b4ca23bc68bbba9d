"""One seed of one task: select a layer, fit every head with every recipe, and measure the heads."""

import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Unpack

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.stats.splits import LayerFeatures
from dynaprobe.studies.expansion import diagnostics, discovery, fitting
from dynaprobe.studies.expansion.design_matrix import DesignMatrix
from dynaprobe.studies.expansion.fitting import FittedHead, predict_heads
from dynaprobe.studies.expansion.heads import HeadFitter, HeadOptions
from dynaprobe.studies.expansion.names import PLAIN, list_head_names
from dynaprobe.studies.expansion.scoring import compute_losses, score_environments
from dynaprobe.studies.expansion.task import ExpansionTask


class FittedTrial(NamedTuple):
    """The fitted state of one seed. `readouts` and `seconds` are indexed by recipe and head."""

    fitter: HeadFitter
    layer: str
    layer_scores: Sequence[float]
    readouts: Sequence[Sequence[FittedHead]]
    seconds: Array


class TrialResult(NamedTuple):
    """The measurements of one seed. `loss` is (recipe, head, row) and `baseline` (row,), for `task.scored_rows`."""

    layer: str
    choices: Array
    loss: Array
    baseline: Array
    measures: Mapping[str, Array]
    concept_weights: Array
    proposals: Mapping[str, discovery.DirectionProposals]


def derive_trial_seed(seed: int, seed_index: int) -> int:
    return int(create_random_stream(seed, "heads", seed_index).integers(1 << 31))


def select_layer(
    dataset: xr.Dataset,
    features: LayerFeatures,
    task: ExpansionTask,
    seed: int,
    recipe: str,
    **options: Unpack[HeadOptions],
) -> tuple[HeadFitter, str, list[float]]:
    """Return the fitter and name of the layer where [f] has the best validation score, and all layers' scores."""
    layer_scores = []
    for name, values in features.items():
        layer_fitter = HeadFitter(DesignMatrix(dataset, np.asarray(values), task), seed, **options)
        layer_scores.append(layer_fitter.fit(PLAIN, recipe).validation_score)
        if layer_scores[-1] > max(layer_scores[:-1], default=-np.inf):
            fitter, layer = layer_fitter, name
    return fitter, layer, layer_scores


def fit_heads(
    dataset: xr.Dataset,
    features: LayerFeatures,
    task: ExpansionTask,
    seed: int,
    recipes: Sequence[str],
    **options: Unpack[HeadOptions],
) -> FittedTrial:
    """Fit all heads on the layer that `select_layer` returns. No test window is read."""
    start_time = time.process_time()
    fitter, layer, layer_scores = select_layer(dataset, features, task, seed, recipes[0], **options)
    selection_seconds = time.process_time() - start_time
    fitter.get_residual_projection(fitter.residual)
    expansion_seconds = time.process_time() - start_time - selection_seconds
    names = list_head_names(fitter.residual)
    readouts, seconds = [], np.full((len(recipes), len(names)), selection_seconds)
    for row, recipe in zip(seconds, recipes, strict=True):
        readouts.append(recipe_readouts := list[FittedHead]())
        for index, name in enumerate(names):
            start_time = time.process_time()
            recipe_readouts.append(fitter.fit(name, recipe))
            row[index] += time.process_time() - start_time + expansion_seconds * (";r]" in name)
    return FittedTrial(fitter, layer, layer_scores, readouts, seconds)


def measure_trial(fitted: FittedTrial, block: bool) -> TrialResult:
    """Score all heads, and run the diagnostics on the first recipe. `block` is whether that recipe blocks."""
    fitter, design, first_readouts = fitted.fitter, fitted.fitter.design, fitted.readouts[0]
    task, names = design.task, list_head_names(fitter.residual)
    z = design.transform_rows(task.scored_rows)
    in_distribution = z[task.scored_rows.searchsorted(task.in_distribution_rows)]
    outputs = np.array([predict_heads(row, z) for row in fitted.readouts])
    measures = {
        **diagnostics.score_rare_states(design, outputs[0]),
        **diagnostics.measure_block_reliance(design, first_readouts, in_distribution, fitter.seed),
        **diagnostics.probe_representations(fitter, z),
        **diagnostics.measure_residual_geometry(fitter, z),
        "calibration_error": diagnostics.compute_calibration_errors(design, first_readouts, in_distribution),
        "layer_merit": np.array(fitted.layer_scores),
        "mechanism_score": score_mechanism(design, z),
        "width": np.array([fitter.count_inputs(name, block) for name in names]),
        "parameters": np.array([fitter.count_parameters(name, block) for name in names]),
        "training_seconds": fitted.seconds,
        "head_seconds": np.array([_measure_seconds_per_row(readout, z) for readout in first_readouts]),
    }
    vocabularies = {"all": np.ones(len(design.names), bool)}
    if task.mechanism:
        vocabularies["hidden"] = discovery.select_visible_concepts(design)
    return TrialResult(
        fitted.layer,
        np.array([[readout.choice for readout in row] for row in fitted.readouts]),
        *compute_losses(task, design.y, task.scored_rows, outputs),
        measures,
        np.array(
            [[diagnostics.get_concept_weights(design, readout) for readout in row] for row in fitted.readouts]
        ),
        {
            name: discovery.propose_directions(design, z, visible, fitter.residual_penalty)
            for name, visible in vocabularies.items()
        },
    )


def score_mechanism(design: DesignMatrix, z: Array) -> Array:
    """Return the score by environment of a head whose only inputs are the concepts in `task.mechanism`."""
    task = design.task
    if not task.mechanism:
        return np.full(len(task.tests), np.nan)
    columns = design.width + np.flatnonzero(np.isin(design.names, task.mechanism))
    train, validation = (split._replace(z=split.z[:, columns]) for split in (design.train, design.validation))
    head = fitting.select_head(task, train, validation, fitting.fit_ridge_candidates)
    return score_environments(task, design.y, predict_heads([head], z[:, columns])[0])


def _measure_seconds_per_row(readout: FittedHead, z: Array) -> float:
    start_time = time.process_time()
    predict_heads([readout], z)
    return (time.process_time() - start_time) / len(z)
