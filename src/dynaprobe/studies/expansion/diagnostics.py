"""Diagnostics for one seed: rare states, calibration, reliance on concepts, and probe scores."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.metrics import roc_auc_score
from sklearn.utils.extmath import randomized_svd

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.stats.logistic import LogisticPath
from dynaprobe.stats.ridge import LinearMap, RidgePath
from dynaprobe.studies.expansion import fitting
from dynaprobe.studies.expansion.design_matrix import DesignMatrix, SplitData, compute_row_weights
from dynaprobe.studies.expansion.extractors import CHANNELS
from dynaprobe.studies.expansion.fitting import FittedHead, predict_heads
from dynaprobe.studies.expansion.heads import HeadFitter
from dynaprobe.studies.expansion.scoring import compute_losses, compute_score, score_environments
from dynaprobe.studies.expansion.task import ExpansionTask

BLOCKS, REPRESENTATIONS = ("frozen state", *CHANNELS), ("f", "c", "r")
COVERAGE, CALIBRATION_BIN_COUNT, PROBE_HIDDEN_UNITS, SUBSPACE_RANK, MIN_PRECURSOR_COUNT = 0.8, 10, 32, 8, 3


def score_rare_states(design: DesignMatrix, outputs: Array) -> dict[str, Array]:
    """Return `rare_recall` and `transition_score` by head, pooled over the test environments.

    `outputs` has shape (head, row, output), for `task.scored_rows`.
    """
    task = design.task
    rows = np.concatenate(list(task.tests.values()))
    outputs, rare = outputs[:, task.scored_rows.searchsorted(rows)], task.rare[rows]
    if task.kind == "values":
        # The highest predictions count as alarms, with as many alarms as there are rare windows.
        is_correct = outputs[..., 0] >= np.quantile(outputs[..., 0], 1 - rare.mean(), axis=1, keepdims=True)
    else:
        is_correct = compute_losses(task, design.y, rows, outputs)[0] == 0
    is_transition = np.zeros(len(rows), bool) if task.transition is None else task.transition[rows]
    return {
        "rare_recall": is_correct[:, rare].mean(axis=1) if rare.any() else np.full(len(is_correct), np.nan),
        "transition_score": compute_score(task, design.y, rows[is_transition], outputs[:, is_transition]),
    }


def compute_calibration_errors(design: DesignMatrix, readouts: Sequence[FittedHead], z: Array) -> Array:
    """Return each head's calibration error on `z`, the in-distribution test rows. Calibration uses validation."""
    task, validation = design.task, design.validation
    pairs = zip(predict_heads(readouts, validation.z), predict_heads(readouts, z), strict=True)
    if task.kind == "classes":
        return np.array([_compute_expected_calibration_error(design, *pair) for pair in pairs])
    y, errors = design.y[task.in_distribution_rows], []
    # Selecting rows by their outcome would bias the coverage, so they are selected by the current regime.
    test_mask = task.regimes[task.in_distribution_rows] == np.bincount(task.regimes[task.train]).argmax()
    validation_mask = task.regimes[validation.rows] == np.bincount(task.regimes[task.train]).argmax()
    for validation_outputs, test_outputs in pairs:
        absolute_error = np.abs(test_outputs - y)[test_mask]
        half_width = np.nanquantile(np.abs(validation_outputs - validation.y)[validation_mask], COVERAGE)
        errors.append(abs(np.mean(absolute_error[np.isfinite(absolute_error)] <= half_width) - COVERAGE))
    return np.array(errors)


def measure_block_reliance(
    design: DesignMatrix, readouts: Sequence[FittedHead], z: Array, seed: int
) -> dict[str, Array]:
    """Return the score loss, shape (head, block), from masking or conditionally permuting each block of columns.

    `z` holds the in-distribution test rows. Masking sets a block to its training mean. The permutation
    shuffles the block's residual after a regression on the concepts of the other blocks.
    """
    task, train, rng = design.task, design.train.z, create_random_stream(seed, "permutation")
    labels = np.concatenate([np.repeat(BLOCKS[0], design.width), design.channels])
    full_score = compute_score(task, design.y, task.in_distribution_rows, predict_heads(readouts, z))
    losses = {name: np.zeros((len(readouts), len(BLOCKS))) for name in ("masking_loss", "permutation_loss")}
    for index, block in enumerate(BLOCKS):
        in_block, conditioning = labels == block, ~np.isin(labels, [block, BLOCKS[0]])
        if not in_block.any():
            continue
        expected = RidgePath(train[:, conditioning]).fit(train[:, in_block], 0.01)(z[:, conditioning])
        permuted = expected + rng.permutation(z[:, in_block] - expected)
        for loss, values in zip(losses.values(), (0, permuted), strict=True):
            perturbed = z.copy()
            perturbed[:, in_block] = values
            loss[:, index] = full_score - compute_score(
                task, design.y, task.in_distribution_rows, predict_heads(readouts, perturbed)
            )
    return losses


def get_concept_weights(design: DesignMatrix, readout: FittedHead) -> Array:
    """Return a linear head's total weight on each concept, through c and r, shape (concept, output)."""
    linear = [arm.weights[design.width :] for arm in readout.arms if isinstance(arm, LinearMap)]
    return np.hstack(linear) if linear else np.full((len(design.names), design.y.shape[1]), np.nan)


def probe_representations(fitter: HeadFitter, z: Array) -> dict[str, Array]:
    """Return probe scores for f, c and r. Probes train on the balanced refit split, which has no shortcut."""
    design, task, rng = fitter.design, fitter.design.task, create_random_stream(fitter.seed, "probe")
    projections = (
        lambda z: z[:, : design.width],
        lambda z: z[:, design.width :],
        fitter.compute_residual,
    )
    rows = []
    for project in projections:
        refit, validation = (
            split._replace(z=project(split.z)) for split in (design.refit, design.validation)
        )
        fit_perceptrons = partial(
            fitting.fit_perceptron_candidates,
            columns=np.arange(refit.z.shape[1]),
            hidden=PROBE_HIDDEN_UNITS,
            rng=rng,
        )
        probes = [
            fitting.select_head(task, refit, validation, fit_candidates)
            for fit_candidates in (fitting.fit_ridge_candidates, fit_perceptrons)
        ]
        scores = score_environments(task, design.y, predict_heads(probes, test_inputs := project(z))).mean(
            axis=0
        )
        rows.append([*scores, _compute_precursor_auc(task, refit, validation, test_inputs)])
    return dict(zip(("linear_probe", "mlp_probe", "precursor_auc"), np.transpose(rows), strict=True))


def measure_residual_geometry(fitter: HeadFitter, z: Array) -> Mapping[str, Array]:
    """Return the participation ratio of r, and the overlap of its leading subspace with training by environment."""
    task, train, r = fitter.design.task, fitter.train_residual, fitter.compute_residual(z)
    # Both Gram matrices have the same nonzero eigenvalues, so the smaller one is used.
    gram = (train @ train.T if len(train) < train.shape[1] else train.T @ train).astype(np.float64)

    def compute_subspace(rows: Array) -> Array:
        return randomized_svd(rows - rows.mean(axis=0), SUBSPACE_RANK, random_state=0)[2]

    train_subspace, scored_rows = compute_subspace(train), task.scored_rows
    overlaps = [
        np.square(train_subspace @ compute_subspace(r[scored_rows.searchsorted(rows)]).T).sum()
        for rows in task.tests.values()
    ]
    return {
        "residual_rank": gram.trace() ** 2 / np.square(gram).sum(),
        "subspace_overlap": np.array(overlaps) / len(train_subspace),
    }


def _compute_expected_calibration_error(
    design: DesignMatrix, validation_outputs: Array, test_outputs: Array
) -> float:
    """Return the expected calibration error over the rows whose predicted class is not the rare class."""
    task = design.task
    validation_labels, test_labels = task.targets[task.validation], task.targets[task.in_distribution_rows]
    probe = LogisticPath(validation_outputs, validation_labels).fit(1e-3)
    # The probe balances the classes, so the class priors are restored.
    odds = (
        np.exp(probe.predict_log_probabilities(test_outputs)) * np.bincount(validation_labels)[probe.classes]
    )
    predicted, confidence = probe.classes[odds.argmax(axis=1)], odds.max(axis=1) / odds.sum(axis=1)
    is_common = ~np.isin(predicted, task.targets[task.rare])
    bin_errors = np.bincount(
        (confidence[is_common] * CALIBRATION_BIN_COUNT).astype(int),
        ((predicted == test_labels) - confidence)[is_common],
    )
    return float(np.abs(bin_errors).sum() / is_common.sum()) if is_common.any() else np.nan


def _compute_precursor_auc(task: ExpansionTask, refit: SplitData, validation: SplitData, z: Array) -> float:
    split_rows = (refit.rows, validation.rows, task.test_rows)
    if (
        task.precursor is None
        or min(np.bincount(task.precursor[rows], minlength=2).min() for rows in split_rows)
        < MIN_PRECURSOR_COUNT
    ):
        return np.nan
    precursor_task = replace(task, kind="classes", targets=task.precursor.astype(int))
    precursor_splits = [
        SplitData(
            split.rows,
            split.z,
            np.eye(2)[precursor_task.targets[split.rows]],
            compute_row_weights(precursor_task, split.rows),
        )
        for split in (refit, validation)
    ]
    probe = fitting.select_head(
        precursor_task, precursor_splits[0], precursor_splits[1], fitting.fit_ridge_candidates
    )
    outputs = predict_heads([probe], z[task.scored_rows.searchsorted(task.test_rows)])[0]
    return float(roc_auc_score(precursor_task.targets[task.test_rows], outputs[:, 1]))
