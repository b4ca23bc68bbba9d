"""Where a model holds a parameter, and where it holds the forecast change that the parameter implies."""

import numpy as np
import xarray as xr

from dynaprobe.analysis.law_pairs import LawPairs
from dynaprobe.analysis.probing.raw_features import raw_features
from dynaprobe.analysis.representations.probes import fit_controlled_probe, fit_regression
from dynaprobe.analysis.representations.targets import select_parameter
from dynaprobe.models.model import Model
from dynaprobe.models.quantile_pipeline import compute_scaling
from dynaprobe.stats.intervals import (
    build_reason_variable,
    draw_bootstrap_weights,
    merge_variables,
    summarize_draws,
)
from dynaprobe.stats.splits import LayerFeatures, Splits, read_layer
from dynaprobe.stats.weighted import compute_weighted_mean


def score_layer_probes(
    model: Model,
    dataset: xr.Dataset,
    pairs: LawPairs,
    features: LayerFeatures,
    random_features: LayerFeatures,
    *,
    draws: int,
    seed: int,
) -> xr.Dataset:
    """Regress the parameter and the future on each layer, and apply both regressions to the pairs.

    Args:
        model: The model.
        dataset: The law's probe series, with their `future`.
        pairs: The pairs, whose parameter is the one that is probed.
        features: Each layer's mean over time tokens for `dataset`, shape (series, width).
        random_features: The same with random weights.
        draws: The number of bootstrap samples.
        seed: The seed of the bootstrap and of the shuffled labels.
    """
    dataset, contexts = select_parameter(dataset, pairs.parameter), dataset["context"].values
    splits, raw = Splits.from_labels(dataset["split"].values), raw_features(contexts)
    mean, deviation = compute_scaling(contexts)
    futures = (dataset["future"].values - mean) / deviation
    pair_mean, pair_deviation = compute_scaling(pairs.contexts)
    forecasts, pair_features = model.forecast_and_activations(pairs.contexts, pairs.horizon)
    scores, parameter_changes, readout_changes = [], [], []
    for layer in features:
        values, random_values = (
            read_layer(source, layer, len(contexts)) for source in (features, random_features)
        )
        probe, layer_scores = fit_controlled_probe(
            values, random_values, raw, dataset, draws=draws, seed=seed
        )
        scores.append(layer_scores.isel(parameter=0, drop=True).expand_dims(layer=[layer]))
        parameter_a, parameter_b = np.split(probe(pair_features[layer])[:, 0], 2)
        parameter_changes.append((parameter_b - parameter_a) / pairs.delta)
        readout = fit_regression(values, futures, splits)
        readout_changes.append(
            pairs.compute_change(readout(pair_features[layer]) * pair_deviation + pair_mean)
        )

    weights, coordinates = (
        draw_bootstrap_weights(pairs.pair_count, draws=draws, seed=seed),
        {"layer": list(features)},
    )
    probe_gain, readout_gain = (
        xr.DataArray(gains, coordinates, ("layer", "draw"))
        for gains in (
            compute_weighted_mean(np.array(parameter_changes), weights),
            pairs.compute_gain(np.array(readout_changes), weights),
        )
    )
    gain = xr.DataArray(pairs.compute_gain(pairs.compute_change(forecasts), weights), dims="draw")
    return merge_variables(
        xr.concat(scores, "layer").assign_coords(coordinates),
        summarize_draws("probe_gain", probe_gain, "fraction of the parameter's change that the probe reads"),
        summarize_draws("readout_gain", readout_gain, "pooled gain of a linear forecast from the layer"),
        summarize_draws("gain", gain, "pooled gain of the model's forecast"),
        summarize_draws(
            "readout_above_model", readout_gain - gain, "gain of the linear forecast minus the model's"
        ),
        build_reason_variable("gain", xr.DataArray(pairs.gain_reason)),
    ).assign_attrs(pairs.attributes, kind="layer_probes", forecast_method="forecast")
