"""The residual discovery loop: propose directions of r, and accept those that pass four tests."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.stats import rankdata
from sklearn.utils.extmath import randomized_svd

from dynaprobe.core.arrays import Array
from dynaprobe.core.store import build_dataset
from dynaprobe.stats.moments import compute_skewness, standardize_series
from dynaprobe.stats.ridge import Standardizer
from dynaprobe.stats.window_statistics import (
    compute_lagged_product,
    compute_segment_means,
    compute_segment_variances,
)
from dynaprobe.studies.expansion import fitting
from dynaprobe.studies.expansion.design_matrix import DesignMatrix, SplitData
from dynaprobe.studies.expansion.scoring import score_environments
from dynaprobe.studies.expansion.task import ExpansionTask
from dynaprobe.studies.expansion.transformer import fit_concept_map

COMPONENT_COUNT, SEARCH_RANK, EXAMPLE_COUNT = 6, 64, 3
DIRECTIONS = (
    *(f"component {n + 1}" for n in range(COMPONENT_COUNT)),
    "predicts in training",
    "predicts within groups",
)
MIN_VALUES = {
    "environment_stability": 0.7,
    "seed_stability": 0.7,
    "pattern_strength": 0.4,
    "usefulness": 0.01,
}
MAX_SWAP_SHIFT = 0.5
# A concept with a higher absolute correlation with a hidden concept is a proxy, and is hidden too.
MAX_PROXY_CORRELATION = 0.3
LONG_NAMES = {
    "environment_stability": "least cosine between the direction's loadings in training and in a test environment",
    "seed_stability": "mean correlation with the nearest direction of each other seed",
    "pattern_strength": "rank correlation with the pattern",
    "usefulness": "least gain over the test environments, when a head on the concepts is given the direction",
    "swap_shift": "how far the swap moves the direction, in its deviations",
    "hidden_correlation": "absolute correlation with the true concept",
    "shortcut_correlation": "absolute correlation with the synthetic shortcut",
}


class DirectionProposals(NamedTuple):
    """The directions of one seed.

    Attributes:
        values: The projections of `task.scored_rows`, shape (row, direction).
        weights: The map from z to the projections, shape (column, direction).
        stability: The minimum cosine between training and test loadings, shape (direction,).
        gain: The score gain from adding the direction to the concepts, shape (direction, environment).
    """

    values: Array
    weights: Array
    stability: Array
    gain: Array


def select_visible_concepts(design: DesignMatrix) -> Array:
    """Return a mask of the concepts that are proxies of neither the true concept nor the shortcut."""
    task, c = design.task, design.validation.z[:, design.width :]
    assert task.shortcut is not None
    hidden_columns = np.column_stack(
        [c[:, design.names == task.mechanism[0]], task.shortcut[task.validation]]
    )
    return np.abs(_correlate_columns(c, hidden_columns)).max(axis=1) <= MAX_PROXY_CORRELATION


def propose_directions(design: DesignMatrix, z: Array, visible: Array, penalty: float) -> DirectionProposals:
    """Propose directions in the residual of f given the `visible` concepts. `z` holds `task.scored_rows`."""
    task, width, train, scored_rows = design.task, design.width, design.train, design.task.scored_rows
    visible_columns = width + np.flatnonzero(visible)
    weights = fit_concept_map(train.z[:, :width], train.z[:, visible_columns], penalty).astype(np.float32)

    def compute_residual(z: Array) -> Array:
        return z[:, :width] - z[:, visible_columns] @ weights

    r, test_residual = compute_residual(train.z), compute_residual(z)
    axes = randomized_svd(r - r.mean(axis=0), SEARCH_RANK, n_iter=3, random_state=0)[2].T
    pooled_split = SplitData(*map(np.concatenate, zip(train, design.refit, strict=True)))
    pooled_residual = np.vstack([r, compute_residual(design.refit.z)])
    group_invariant_axes = axes @ _build_group_projector(
        pooled_residual @ axes, pooled_split, task.groups[pooled_split.rows]
    )
    predictive = [
        axes @ _find_predictive_direction(r @ axes, train),
        group_invariant_axes
        @ _find_predictive_direction(pooled_residual @ group_invariant_axes, pooled_split),
    ]
    directions = np.column_stack([axes[:, :COMPONENT_COUNT], *predictive]).astype(np.float32)
    directions /= np.maximum((r @ directions).std(axis=0), 1e-6)

    def compute_loadings(r: Array, rows: Array) -> Array:
        # Without centering by group, a true concept loads on the shortcut with an environment-dependent sign.
        centered, groups = r.copy(), task.groups[rows]
        for group in np.unique(groups):
            centered[groups == group] -= r[groups == group].mean(axis=0)
        covariance = centered.T @ (centered @ directions)
        return covariance / np.maximum(np.linalg.norm(covariance, axis=0), 1e-12)

    train_loadings = compute_loadings(r, train.rows)
    cosines = [
        (train_loadings * compute_loadings(test_residual[scored_rows.searchsorted(rows)], rows)).sum(axis=0)
        for rows in task.tests.values()
    ]
    # Add each direction to the concepts, in a head trained on validation, where the shortcut is uninformative.
    concept_columns = np.intersect1d(visible_columns, design.get_concept_columns(block=True))
    fit_inputs, selection_inputs, test_inputs = (
        np.hstack([inputs[:, concept_columns], compute_residual(inputs) @ directions])
        for inputs in (design.validation.z, design.refit.z, z)
    )
    scores = []
    for added_columns in ([], *([len(concept_columns) + index] for index in range(directions.shape[1]))):
        columns = [*range(len(concept_columns)), *added_columns]
        splits = (
            design.validation._replace(z=fit_inputs[:, columns]),
            design.refit._replace(z=selection_inputs[:, columns]),
        )
        head = fitting.select_head(task, *splits, fitting.fit_ridge_candidates)
        scores.append(
            score_environments(task, design.y, fitting.predict_heads([head], test_inputs[:, columns])[0])
        )
    direction_weights = np.zeros((z.shape[1], directions.shape[1]), np.float32)
    direction_weights[:width], direction_weights[visible_columns] = directions, -weights @ directions
    return DirectionProposals(
        test_residual @ directions,
        direction_weights,
        np.min(cosines, axis=0),
        np.subtract(scores[1:], scores[0]),
    )


def compute_similarities(by_seed: Sequence[DirectionProposals]) -> Array:
    """Return the absolute correlations, shape (seed, direction of the first seed, direction of this seed)."""
    return np.abs([_correlate_columns(by_seed[0].values, other.values) for other in by_seed])


def evaluate_directions(
    dataset: xr.Dataset, task: ExpansionTask, by_seed: Sequence[DirectionProposals]
) -> xr.Dataset:
    """Apply the four tests to the first seed's directions, each matched to its nearest in every other seed."""
    scored_rows, values, similarities = task.scored_rows, by_seed[0].values, compute_similarities(by_seed)
    nearest = similarities.argmax(axis=2)
    gains = np.mean(
        [proposals.gain[indices] for proposals, indices in zip(by_seed, nearest, strict=True)], axis=0
    )
    test_values, x = (
        values[scored_rows.searchsorted(task.test_rows)],
        dataset["context"].values[dataset["series_of"].values[task.test_rows]],
    )
    names, signals, descriptors = _compute_descriptors(
        dataset.isel(window=task.test_rows, missing_dims="raise"), x
    )
    rank_correlations = _correlate_columns(rankdata(test_values, axis=0), rankdata(descriptors, axis=0))
    best_descriptor, undefined = np.abs(rank_correlations).argmax(axis=1), np.full(values.shape[1], np.nan)
    measures = {
        "environment_stability": np.mean(
            [proposals.stability[indices] for proposals, indices in zip(by_seed, nearest, strict=True)],
            axis=0,
        ),
        "seed_stability": similarities[1:].max(axis=2).mean(axis=0),
        "pattern_strength": np.abs(rank_correlations).max(axis=1),
        "usefulness": gains.min(axis=1),
    } | dict.fromkeys(("swap_shift", "hidden_correlation", "shortcut_correlation"), undefined)
    if task.swap_rows:
        before, after = (values[scored_rows.searchsorted(rows)] for rows in task.swap_rows)
        sign = 1 if task.shortcut is None else np.where(task.shortcut[task.swap_rows[1]], 1, -1)[:, None]
        measures["swap_shift"] = np.abs(((after - before) * sign).mean(axis=0)) / np.maximum(
            test_values.std(axis=0), 1e-6
        )
    true_concept = dataset["concepts"].sel(concept=task.mechanism[0]).values if task.mechanism else None
    for name, reference in (("hidden_correlation", true_concept), ("shortcut_correlation", task.shortcut)):
        if reference is not None:
            measures[name] = np.abs(_correlate_columns(test_values, reference[task.test_rows, None]))[:, 0]
    passed = np.all([measures[name] >= minimum for name, minimum in MIN_VALUES.items()], axis=0)
    # Orient each direction so that it correlates positively with its descriptor.
    order = np.argsort(
        test_values * np.sign(rank_correlations[np.arange(len(best_descriptor)), best_descriptor]), axis=0
    )
    example_rows = np.stack([order[::-1][:EXAMPLE_COUNT], order[:EXAMPLE_COUNT]]).transpose(2, 0, 1)
    variables = {name: ("direction", measure, LONG_NAMES[name]) for name, measure in measures.items()} | {
        "pattern": (
            "direction",
            names[best_descriptor],
            "the visible pattern that the direction follows most",
        ),
        "offered": (
            "direction",
            passed & ~(measures["swap_shift"] > MAX_SWAP_SHIFT),
            "whether it is a candidate concept",
        ),
        "examples": (
            ("direction", "end", "example", "step"),
            x[example_rows, signals[best_descriptor][:, None, None]].astype(np.float32),
            "the pattern's signal in the test windows at each end of the direction",
        ),
    }
    return build_dataset(variables, {"direction": list(DIRECTIONS), "end": ["top", "bottom"]})


def _build_group_projector(components: Array, split: SplitData, groups: Array) -> Array:
    """Return the projector that removes the differences between groups at equal targets."""
    indicators = groups[:, None] == np.unique(groups)[1:]
    regressors = np.column_stack([indicators, np.nan_to_num(split.y), np.ones(len(groups))])
    group_effects = np.linalg.lstsq(regressors, components)[0][: indicators.shape[1]]
    return np.eye(components.shape[1]) - np.linalg.pinv(group_effects) @ group_effects


def _find_predictive_direction(components: Array, split: SplitData) -> Array:
    """Return the combination of `components` with the largest variance in a ridge fit of the targets."""
    weights = fitting.build_ridge_path(components, split).fit(np.nan_to_num(split.y), 0.1).weights
    fitted = components @ weights
    return weights @ np.linalg.svd(fitted - fitted.mean(axis=0), full_matrices=False)[2][0]


def _compute_descriptors(dataset: xr.Dataset, x: Array) -> tuple[Array, Array, Array]:
    """Return simple statistics of each signal: their names, signal indices and (window, descriptor) values."""
    descriptors: dict[str, tuple[int, Array]] = {}
    for index, signal in enumerate(dataset["signal"].values):
        z = standardize_series(x[:, index])
        statistics = {
            "mean": dataset["mean"].values[:, index],
            "spread": dataset["deviation"].values[:, index],
            "skewness": compute_skewness(z),
            "last value": z[:, -1],
            **{f"autocorrelation at lag {lag}": compute_lagged_product(z, z, lag) for lag in (1, 2, 3, 4, 8)},
        }
        quarters = zip(compute_segment_means(z, 4), compute_segment_variances(z, 4), strict=True)
        for number, (mean, variance) in enumerate(quarters, 1):
            statistics |= {
                f"height in quarter {number}": mean,
                f"spread in quarter {number}": np.sqrt(variance),
            }
        descriptors |= {f"{signal}: {name}": (index, values) for name, values in statistics.items()}
    signals, values = zip(*descriptors.values(), strict=True)
    return np.array(list(descriptors)), np.array(signals), np.transpose(values)


def _correlate_columns(a: Array, b: Array) -> Array:
    """Return the correlations, shape (column of a, column of b), with 0 for a constant column."""
    a, b = (Standardizer.fit(matrix)(matrix) for matrix in (a.astype(np.float64), b.astype(np.float64)))
    return a.T @ b / len(a)
