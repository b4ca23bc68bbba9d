"""The persistence sweep: how features change as ϕ crosses the unit root, and how well a probe predicts ϕ."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from sklearn.decomposition import PCA

from dynaprobe.analysis.probing.selection import select_ridge_probe
from dynaprobe.core.arrays import Array
from dynaprobe.stats.intervals import (
    attach_long_name,
    build_reason_variable,
    draw_bootstrap_weights,
    merge_variables,
    summarize_draws,
)
from dynaprobe.stats.moments import divide_or_nan
from dynaprobe.stats.splits import LayerFeatures, Splits, get_layer_names, read_layer, shuffle_labels
from dynaprobe.stats.weighted import compute_correlation, compute_weighted_mean
from dynaprobe.studies.shifts.experiments import BASELINES

PROJECTED_POINT_COUNT = 16  # per ϕ
NO_EMBEDDING = "a baseline's statistics have different units, so angles between them mean nothing"
SCORES = {
    "persistence_mae": "mean absolute error of the ridge probe for ϕ",
    "persistence_r": "correlation of the ridge probe with ϕ",
    "persistence_r_shuffled": "correlation of the ridge probe with ϕ, with shuffled labels",
    "cosine_distance": "mean cosine distance of the last layer from its centroid at the lowest ϕ",
}


def score_persistence(
    methods: Mapping[str, LayerFeatures], dataset: xr.Dataset, *, draws: int, seed: int
) -> xr.Dataset:
    """Return each method's ridge probe scores for ϕ, and the geometry of its last layer.

    `methods` holds each method's features by layer, shape (ϕ, series, feature), for the windows in `dataset`.
    """
    phis, splits = dataset["phi"].values, Splits.from_labels(dataset["split"].values)
    weights = draw_bootstrap_weights(len(splits.test), draws=draws, seed=seed)
    rows = [_score_method(features, phis, splits, weights, seed) for features in methods.values()]
    scores = xr.concat(rows, "method").assign_coords(method=list(methods), phi=phis)
    is_model = ~scores["method"].isin(BASELINES)
    scores = scores.assign(scores[["cosine_distance", "projection"]].where(is_model))
    return merge_variables(
        *(summarize_draws(name, scores[name], long_name) for name, long_name in SCORES.items()),
        *(
            build_reason_variable(name, xr.where(is_model, "", NO_EMBEDDING))
            for name in ("cosine_distance", "projection")
        ),
        {
            "projection": attach_long_name(
                scores["projection"], "test windows on the last layer's two principal axes"
            ),
            "persistence_layer": attach_long_name(
                scores["chosen_layer"], "layer chosen for ϕ on the validation split"
            ),
        },
    )


def _score_method(
    features: LayerFeatures, phis: Array, splits: Splits, weights: Array, seed: int
) -> xr.Dataset:
    """Return one method's scores by bootstrap draw. `weights` has shape (draw, test series)."""
    layers, series_count = get_layer_names(features), sum(map(len, splits))

    def read_cells(layer: str) -> list[Array]:
        """Return the features of each split, shape (ϕ, series, feature)."""
        cells = np.array([read_layer(features, layer, series_count, (index,)) for index in range(len(phis))])
        return [cells[:, rows] for rows in splits]

    def read_splits(layer: str) -> list[Array]:
        return [cells.reshape(-1, cells.shape[-1]) for cells in read_cells(layer)]

    # Target 0 is ϕ, and target 1 is the shuffled control.
    labels = [phis.repeat(len(rows)) for rows in splits]
    train_targets, validation_targets, test_targets = (
        np.column_stack([split_labels, shuffle_labels(split_labels, seed, split)])
        for split_labels, split in zip(labels, Splits._fields, strict=True)
    )
    selection = select_ridge_probe(layers, read_splits, train_targets, validation_targets, selection_target=0)
    predicted, window_weights = selection.test_predictions, np.tile(weights, len(phis))
    r, r_shuffled = compute_correlation(predicted, test_targets.T, window_weights)
    mae = compute_weighted_mean(np.abs(predicted[0] - labels[2]), window_weights)
    train, _, test = read_cells(layers[-1])
    return xr.Dataset(
        {
            "persistence_mae": ("draw", mae),
            "persistence_r": ("draw", r),
            "persistence_r_shuffled": ("draw", r_shuffled),
            **_measure_geometry(train, test, weights),
            "chosen_layer": layers[selection.layer_indices[0]],
        }
    )


def _measure_geometry(train: Array, test: Array, weights: Array) -> dict[str, tuple[tuple[str, ...], Array]]:
    """Return the test windows' cosine distances and projections. The centroid and axes come from `train`."""
    centroid, width = train[0].mean(axis=0, dtype=np.float64), train.shape[-1]
    cosines = divide_or_nan(test @ centroid, np.linalg.norm(test, axis=-1) * np.linalg.norm(centroid))
    axes = PCA(2, svd_solver="randomized", random_state=0).fit(train.reshape(-1, width))
    points = axes.transform(test[:, :PROJECTED_POINT_COUNT].reshape(-1, width)).reshape(len(test), -1, 2)
    return {
        "cosine_distance": (("phi", "draw"), compute_weighted_mean(1 - cosines, weights)),
        "projection": (("phi", "point", "axis"), points),
    }
