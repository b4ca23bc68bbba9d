"""One score for all kinds of task: 1 − (the head's loss) / (a baseline's loss).

This is the balanced accuracy for classes, the fraction of the training mean's squared error that is removed
for values, and the fraction of a random policy's regret that is avoided for actions.
"""

import warnings

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.stats.blocks import Blocks
from dynaprobe.stats.intervals import draw_bootstrap_weights
from dynaprobe.studies.expansion.task import ExpansionTask

MIN_REGIME_WINDOWS = 20
UNIT_RANGE_MEASURES = ("rare_recall", "calibration_error", "precursor_auc", "subspace_overlap")


def compute_losses(task: ExpansionTask, y: Array, rows: Array, outputs: Array) -> tuple[Array, Array]:
    """Return the losses of `outputs`, shape (..., row), and of the baseline, shape (row,).

    `outputs` has shape (..., row, output), for the windows `rows`. `y` holds the encoded targets of all windows.
    """
    if task.kind == "classes":
        return (outputs.argmax(axis=-1) != task.targets[rows]).astype(np.float32), np.ones(len(rows))
    if task.true_costs is None:
        return np.square(outputs - y[rows]).sum(axis=-1), np.square(y[rows]).sum(axis=-1)
    regret = task.true_costs[rows] - task.true_costs[rows].min(axis=1, keepdims=True)
    return regret[np.arange(len(rows)), outputs.argmin(axis=-1)], regret.mean(axis=1)


def pool_losses(
    task: ExpansionTask, rows: Array, loss: Array, baseline: Array, weights: Array | None = None
) -> Array:
    """Return the score of `rows`, shape (...). With `weights` of shape (row, draw), the shape is (..., draw)."""
    strata = task.targets[rows] if task.kind == "classes" else np.zeros(len(rows))
    weights = np.ones(len(rows)) if weights is None else weights
    with warnings.catch_warnings():
        # A bootstrap draw may have no row of a class or of an environment.
        warnings.simplefilter("ignore", RuntimeWarning)
        ratios = [
            np.tensordot(loss[..., mask], weights[mask], 1) / (baseline[..., mask] @ weights[mask])
            for mask in strata == np.unique(strata)[:, None]
        ]
        return 1 - np.nanmean(ratios, axis=0) if ratios else np.full(loss.shape[:-1], np.nan)


def compute_score(task: ExpansionTask, y: Array, rows: Array, outputs: Array) -> Array:
    return pool_losses(task, rows, *compute_losses(task, y, rows, outputs))


def score_environments(task: ExpansionTask, y: Array, outputs: Array) -> Array:
    """Return the scores, shape (environment, ...), of `outputs` for `task.scored_rows`."""
    scored = task.scored_rows
    return np.array(
        [
            compute_score(task, y, rows, outputs[..., scored.searchsorted(rows), :])
            for rows in task.tests.values()
        ]
    )


class BootstrapScores:
    """Scores under a bootstrap of the test units, with the same draws for all heads, seeds and encoders.

    `loss` has shape (..., row), for `task.scored_rows`, and `baseline` broadcasts against it. Scores have shape
    (..., draw), and draw 0 is the point estimate.
    """

    def __init__(self, task: ExpansionTask, loss: Array, baseline: Array, *, draws: int, seed: int) -> None:
        self._task, self._scored_rows, self._loss, self._baseline = task, task.scored_rows, loss, baseline
        self._weights = draw_bootstrap_weights(
            task.units[self._scored_rows], draws=draws, seed=seed
        ).T.astype(np.float32)
        self.environments = np.array([self.score_rows(rows) for rows in task.tests.values()])
        self.mean, self.worst = self.environments.mean(axis=0), self.environments.min(axis=0)

    def score_rows(self, rows: Array) -> Array:
        indices = self._scored_rows.searchsorted(rows)
        return pool_losses(
            self._task, rows, self._loss[..., indices], self._baseline[..., indices], self._weights[indices]
        )

    def score_worst_regime(self) -> Array:
        rows = np.concatenate(list(self._task.tests.values()))
        regimes, counts = np.unique(self._task.regimes[rows], return_counts=True)
        large_regimes = regimes[counts >= min(MIN_REGIME_WINDOWS, int(counts.max()))]
        return np.fmin.reduce(
            [self.score_rows(rows[self._task.regimes[rows] == regime]) for regime in large_regimes]
        )

    def compute_paired_loss(self, paired_rows: tuple[Array, Array] | None) -> Array:
        return (
            self.score_rows(paired_rows[0]) - self.score_rows(paired_rows[1])
            if paired_rows
            else np.full_like(self.mean, np.nan)
        )


def draw_seed_weights(seed_count: int, *, draws: int, seed: int) -> xr.DataArray:
    """Return bootstrap weights of shape (seed, draw), which sum to 1 in each draw."""
    weights = draw_bootstrap_weights(seed_count, draws=draws, seed=seed + 1)
    return xr.DataArray(weights.T / seed_count, dims=("seed", "draw"))


def compute_chance_score(task: ExpansionTask) -> float:
    return 1 / len(np.unique(task.targets[task.in_distribution_rows])) if task.kind == "classes" else 0.0


def count_min_test_units(task: ExpansionTask) -> int:
    return min(len(np.unique(task.units[rows])) for rows in task.tests.values())


def compute_student_interval(name: str, long_name: str, draws: xr.DataArray, count: int) -> xr.Dataset:
    """Return the interval of `draws`, with Student's correction for `count` independent samples."""
    limits = (
        (0, 1)
        if name in UNIT_RANGE_MEASURES
        else (-1, 1)
        if name == "weight_stability"
        else (-np.inf, np.inf)
    )
    return Blocks(np.arange(count)).summarize_draws(name, draws, long_name, limits=limits)
