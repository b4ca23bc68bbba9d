"""Logistic probes, which measure how well each layer distinguishes the laws."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from dynaprobe.analysis.probing.selection import select_logistic_probe
from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.stats.intervals import (
    attach_long_name,
    build_reason_variable,
    draw_bootstrap_weights,
    merge_variables,
    summarize_draws,
)
from dynaprobe.stats.logistic import LOGISTIC_PENALTIES, LogisticPath
from dynaprobe.stats.splits import LayerFeatures, Splits, get_layer_names, read_layer, shuffle_labels
from dynaprobe.stats.weighted import compute_weighted_mean

SINGLE_LAW_REASON = 'one law cannot be told from others; give at least two in "laws"'


def probe_laws(
    features_by_law: Mapping[str, LayerFeatures],
    splits_by_law: Mapping[str, Array],
    *,
    penalties: Sequence[float] = LOGISTIC_PENALTIES,
    draws: int,
    seed: int,
) -> xr.Dataset:
    """Return each law's decodability (accuracy − chance) / (1 − chance), with its profile, confusions and control.

    Args:
        features_by_law: For each law, features of shape (series, feature) by layer.
        splits_by_law: For each law, the name of each series' split.
        penalties: The candidate penalties.
        draws: The number of bootstrap samples.
        seed: The seed of the bootstrap and of the shuffled labels.
    """
    laws = list(features_by_law)
    layers = _get_shared_layers(features_by_law)
    law_splits = [Splits.from_labels(splits_by_law[law]) for law in laws]
    labels = [
        np.repeat(np.arange(len(laws)), [len(rows) for rows in rows_by_law])
        for rows_by_law in zip(*law_splits, strict=True)
    ]
    shuffled_labels = [
        shuffle_labels(split_labels, seed, name)
        for split_labels, name in zip(labels, Splits._fields, strict=True)
    ]
    train_labels, validation_labels, test_labels = labels

    def read_splits(layer: str) -> list[Array]:
        """Return the train, validation and test features of all laws, reading one law at a time."""
        stacks: list[Array] = []
        for law_index, law in enumerate(laws):
            states = read_layer(features_by_law[law], layer, len(splits_by_law[law]))
            stacks = stacks or [np.empty((size, states.shape[1]), np.float32) for size in map(len, labels)]
            for stack, split_labels, rows in zip(stacks, labels, law_splits[law_index], strict=True):
                stack[split_labels == law_index] = states[rows]
        return stacks

    if len(laws) == 1:
        selected_layer, penalty, converged = "", np.nan, [True] * len(layers)
        predictions, control_predictions = test_labels, test_labels
        layer_predictions = [test_labels] * len(layers)
    else:
        selected, fits = select_logistic_probe(
            layers, read_splits, train_labels, validation_labels, penalties, criterion="accuracy"
        )
        selected_layer, penalty, predictions = (
            selected.layer,
            selected.probe.penalty,
            selected.test_predictions,
        )
        converged = [fit.probe.converged for fit in fits]
        layer_predictions = [fit.test_predictions for fit in fits]
        train, _, test = read_splits(selected_layer)
        control_predictions = LogisticPath(train, shuffled_labels[0]).fit(penalty).predict(test)

    decodability = _compute_decodability(predictions, test_labels, draws, seed)
    layer_scores = [_compute_decodability(predicted, test_labels, 0, seed) for predicted in layer_predictions]
    profile = xr.concat(layer_scores, "layer").isel(draw=0)
    counts = [np.bincount(predictions[test_labels == law], minlength=len(laws)) for law in range(len(laws))]
    confusion = xr.DataArray([row / row.sum() for row in counts], dims=("law", "predicted"))
    reason = SINGLE_LAW_REASON if len(laws) == 1 else ""
    return merge_variables(
        xr.Coordinates({"law": laws, "predicted": laws, "layer": layers}),
        summarize_draws("decodability", decodability, "law decodability", keep_draws=True),
        build_reason_variable("decodability", xr.DataArray([reason] * len(laws), dims="law")),
        summarize_draws(
            "mean_decodability", decodability.mean("law"), "mean law decodability", keep_draws=True
        ),
        summarize_draws(
            "decodability_shuffled",
            _compute_decodability(control_predictions, shuffled_labels[2], draws, seed),
            "decodability of shuffled labels",
        ),
        {
            "decodability_profile": attach_long_name(profile.T, "law decodability by layer"),
            "confusion": attach_long_name(
                confusion.where(decodability.isel(draw=0).notnull()),
                "share of a law's test series given each label",
            ),
            "chosen_layer": attach_long_name(
                xr.DataArray(selected_layer), "layer chosen on the validation split"
            ),
            "penalty": attach_long_name(
                xr.DataArray(penalty), "penalty per series, chosen on the validation split"
            ),
            "converged": attach_long_name(
                xr.DataArray(converged, dims="layer"), "whether the layer's probe converged"
            ),
        },
    )


def _get_shared_layers(features_by_law: Mapping[str, LayerFeatures]) -> list[str]:
    if not features_by_law:
        raise DynaprobeError('There are no laws to classify. Give at least two in "laws".')
    first, *remaining_laws = features_by_law
    layers = get_layer_names(features_by_law[first])
    for law in remaining_laws:
        if set(features_by_law[law]) != set(layers):
            raise DynaprobeError(
                f"The features of laws {first} and {law} have different layers. Extract both with one model."
            )
    return layers


def _compute_decodability(predicted: Array, actual: Array, draws: int, seed: int) -> xr.DataArray:
    """Return the decodability, (law, draw), with the test series resampled within each law. It is NaN for one law."""
    hits = [(predicted[actual == law] == law).astype(float) for law in np.unique(actual)]
    weights = {
        size: draw_bootstrap_weights(size, draws=draws, seed=seed)
        for size in {len(law_hits) for law_hits in hits}
    }
    accuracy = np.array([compute_weighted_mean(law_hits, weights[len(law_hits)]) for law_hits in hits])
    chance = 1 / len(hits) if len(hits) > 1 else np.nan
    return xr.DataArray((accuracy - chance) / (1 - chance), dims=("law", "draw"))
