"""Ridge, lasso and perceptron heads. Each fit yields CANDIDATE_COUNT candidates, and validation selects one."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import lasso_path
from sklearn.neural_network import MLPRegressor

from dynaprobe.core.arrays import Array
from dynaprobe.stats.ridge import LinearMap, RidgePath
from dynaprobe.studies.expansion.design_matrix import SplitData
from dynaprobe.studies.expansion.task import ExpansionTask

CANDIDATE_COUNT = 12
PENALTIES = np.geomspace(1e-3, 10**2.5, CANDIDATE_COUNT)
# Fractions of the smallest lasso penalty that sets all weights to zero.
L1_FRACTIONS = np.geomspace(0.01, 0.7, CANDIDATE_COUNT)
# Selected on the validation splits. With scikit-learn's defaults, the perceptron is too weak a control.
MLP_OPTIONS = {"alpha": 20.0, "learning_rate_init": 2e-3}
MLP_STEP_COUNTS, MLP_BATCH_SIZE = np.geomspace(8, 256, CANDIDATE_COUNT).round().astype(int), 64


@dataclass(frozen=True)
class Perceptron:
    hidden: LinearMap
    output: LinearMap

    def __call__(self, z: Array) -> Array:
        return self.output(np.maximum(self.hidden(z), 0))


type Predictor = LinearMap | Perceptron
type Candidates = dict[str, Predictor]


class FittedHead(NamedTuple):
    """The selected predictor of each arm, a description of their settings, and their mean validation score."""

    arms: Sequence[Predictor]
    choice: str
    validation_score: float


def apply_predictors(predictors: Sequence[Predictor], z: Array) -> list[Array]:
    """Return each predictor's outputs, shape (row, output). The linear predictors use one matrix product."""
    linear = [predictor for predictor in predictors if isinstance(predictor, LinearMap)]
    weights = np.hstack([np.empty((z.shape[1], 0)), *(predictor.weights for predictor in linear)]).astype(
        z.dtype
    )
    products = iter(np.hsplit(z @ weights, np.cumsum([predictor.weights.shape[1] for predictor in linear])))
    return [
        next(products) + predictor.intercept if isinstance(predictor, LinearMap) else predictor(z)
        for predictor in predictors
    ]


def predict_heads(readouts: Sequence[FittedHead], z: Array) -> Array:
    """Return the outputs of all heads on `z`, shape (head, row, output)."""
    outputs = iter(apply_predictors([arm for readout in readouts for arm in readout.arms], z))
    return np.array([np.hstack([next(outputs) for _ in readout.arms]) for readout in readouts], np.float32)


def compute_validation_score(task: ExpansionTask, split: SplitData, outputs: Array) -> float:
    """Return the balanced accuracy, or the negative mean squared error over the targets that are not NaN."""
    if task.kind == "classes":
        return float(np.average(outputs.argmax(axis=1) == split.y.argmax(axis=1), weights=split.weights))
    return -float(np.nanmean(np.square(outputs - split.y)))


def select_head(
    task: ExpansionTask,
    train: SplitData,
    validation: SplitData,
    fit_candidates: Callable[[SplitData], Candidates],
) -> FittedHead:
    """Fit candidates on `train` for each arm, and select the one with the highest score on `validation`."""
    selected = []
    for train_arm, validation_arm in zip(
        train.split_by_arm(task), validation.split_by_arm(task), strict=True
    ):
        candidates = fit_candidates(train_arm)
        scores = [
            compute_validation_score(task, validation_arm, outputs)
            for outputs in apply_predictors(list(candidates.values()), validation_arm.z)
        ]
        choice = list(candidates)[int(np.argmax(scores))]
        selected.append((candidates[choice], choice, max(scores)))
    arms, choices, best_scores = zip(*selected, strict=True)
    return FittedHead(arms, "; ".join(choices), float(np.mean(best_scores)))


def build_ridge_path(columns: Array, split: SplitData) -> RidgePath:
    """Return a weighted ridge path without standardization, which would whiten the PCA residual."""
    return RidgePath(columns, row_weights=split.weights, standardize=False)


def fit_ridge_candidates(split: SplitData) -> Candidates:
    fits = build_ridge_path(split.z, split).fit_with_extra_features(split.z[:, :0], split.y, PENALTIES)
    return {f"penalty {penalty:.2g}": fit for penalty, fit in zip(PENALTIES, fits, strict=True)}


def fit_lasso_path(columns: Array, split: SplitData, fractions: Array) -> list[LinearMap]:
    """Return one lasso fit for each of the increasing `fractions` of the maximum penalty."""
    root_weights = np.sqrt(split.weights / split.weights.mean())[:, None]
    center, mean = (np.average(values, axis=0, weights=split.weights) for values in (columns, split.y))
    x, y = (
        np.asfortranarray((columns - center) * root_weights, np.float32),
        ((split.y - mean) * root_weights).astype(np.float32),
    )
    alphas = fractions[::-1] * max(np.abs(x.T @ y).max() / len(x), 1e-12)
    with warnings.catch_warnings():
        # With duplicated columns the weights are not unique, but the predictions converge early.
        warnings.simplefilter("ignore", ConvergenceWarning)
        paths = [
            lasso_path(x, target, alphas=alphas, precompute=False, tol=1e-3, max_iter=200)[1]
            for target in y.T
        ]
    return [LinearMap(weights, mean - center @ weights) for weights in np.transpose(paths)[::-1]]


def fit_perceptron_candidates(
    split: SplitData, columns: Array, hidden: int, rng: np.random.Generator
) -> Candidates:
    """Train one perceptron on `columns` of z with Adam, and return a snapshot at each of MLP_STEP_COUNTS."""
    x, y = split.z[:, columns], split.y.astype(np.float32)
    candidates: Candidates = {}
    seed = int(rng.integers(1 << 31))
    network = MLPRegressor(
        hidden_layer_sizes=[hidden],
        **MLP_OPTIONS,
        batch_size=MLP_BATCH_SIZE,
        shuffle=False,
        random_state=seed,
    )
    for total_steps, steps in zip(MLP_STEP_COUNTS, np.diff(MLP_STEP_COUNTS, prepend=0), strict=True):
        rows = rng.choice(len(x), steps * MLP_BATCH_SIZE, p=split.weights / split.weights.sum())
        network.partial_fit(x[rows], y[rows] if y.shape[1] > 1 else y[rows, 0])
        input_weights = np.zeros((split.z.shape[1], hidden), np.float32)
        input_weights[columns] = network.coefs_[0]
        candidates[f"{total_steps} steps"] = Perceptron(
            LinearMap(input_weights, network.intercepts_[0].copy()),
            LinearMap(network.coefs_[1].copy(), network.intercepts_[1].copy()),
        )
    return candidates
