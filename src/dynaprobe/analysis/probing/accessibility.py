"""Ridge probes, which measure how well a parameter can be read from each layer."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from dynaprobe.analysis.probing.selection import select_ridge_probe
from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.stats.blocks import SPAN_CHANNELS, Blocks
from dynaprobe.stats.intervals import (
    attach_long_name,
    build_reason_variable,
    draw_bootstrap_weights,
    mask_nonpositive,
    merge_variables,
    summarize_draws,
)
from dynaprobe.stats.ridge import RIDGE_PENALTIES
from dynaprobe.stats.splits import LayerFeatures, Splits, get_layer_names, read_layer, shuffle_labels
from dynaprobe.stats.weighted import compute_correlation

PROBE_R_LONG_NAME = "test correlation of the probe with its target"
CONSTANT_TARGET_REASON = "the target does not vary over the test split"


def probe_parameters(
    features: LayerFeatures,
    dataset: xr.Dataset,
    reference: xr.Dataset | None,
    *,
    penalties: Sequence[float] = RIDGE_PENALTIES,
    draws: int,
    seed: int,
) -> xr.Dataset:
    """Return the accessibility D = r / r* of each parameter, with its layer profile and shuffled-label control.

    Args:
        features: Shape (series, feature), by layer.
        dataset: Holds `value` (series, parameter) and `split` (series,).
        reference: The result of `probe_reference`. Without it, D is NaN and `probe_r` is the main result.
        penalties: The candidate ridge penalties.
        draws: The number of bootstrap samples.
        seed: The seed of the bootstrap and of the shuffled labels.
    """
    splits = Splits.from_labels(dataset["split"].values)
    values = dataset["value"].transpose("series", "parameter").values
    blocks = Blocks.from_overlapping_windows(dataset.isel(series=splits.test), dataset.sizes.get("time", 0))
    weights = draw_bootstrap_weights(blocks.labels if blocks else len(splits.test), draws=draws, seed=seed)
    probe = _probe_layers(features, (), values, splits, penalties, weights, seed).rename(target="parameter")

    reference_r = _compute_reference_correlation(reference, values[splits.test], weights)
    r_star = xr.DataArray(reference_r, dims=("parameter", "draw"))
    positive_r_star = mask_nonpositive(r_star)
    accessibility = probe["r"] / positive_r_star
    is_constant = probe["r"].isel(draw=0).isnull()
    reasons = xr.where(
        accessibility.isel(draw=0).notnull(),
        "",
        xr.where(
            is_constant,
            CONSTANT_TARGET_REASON,
            "there is no conditional reference that tracks the parameter; see probe_r",
        ),
    )
    probe_r = (
        blocks.summarize_draws("probe_r", probe["r"], PROBE_R_LONG_NAME, limits=(-1, 1))
        if blocks
        else summarize_draws("probe_r", probe["r"], PROBE_R_LONG_NAME)
    )
    interval_reason = blocks.missing_interval_reason if blocks else ""
    probe_r_reason = build_reason_variable(
        "probe_r", xr.where(is_constant, CONSTANT_TARGET_REASON, interval_reason)
    )
    return merge_variables(
        dataset["parameter"].coords,
        summarize_draws("accessibility", accessibility, "accessibility, r / r*", keep_draws=True),
        build_reason_variable("accessibility", reasons),
        summarize_draws(
            "accessibility_shuffled", probe["shuffled"] / positive_r_star, "accessibility of shuffled labels"
        ),
        probe_r,
        probe_r_reason if reference is None else {},
        _describe_selection(probe),
        {
            "r_star": attach_long_name(r_star.isel(draw=0), "test correlation of the posterior mean, r*"),
            "accessibility_profile": attach_long_name(
                probe["profile"] / positive_r_star.isel(draw=0), "accessibility by layer"
            ),
        },
    )


def probe_injection(
    features: LayerFeatures,
    dataset: xr.Dataset,
    *,
    penalties: Sequence[float] = RIDGE_PENALTIES,
    draws: int,
    seed: int,
    span_channels: bool = SPAN_CHANNELS,
) -> xr.Dataset:
    """Return `probe_r` (component, strength), the probe's correlation with the injected slope or frequency.

    Args:
        features: Shape (component, strength, series, feature), by layer.
        dataset: The result of `injection_probes`. If it has no series, the scores are NaN with its reason.
        penalties: The candidate ridge penalties.
        draws: The number of bootstrap samples.
        seed: The seed of the bootstrap and of the shuffled labels.
        span_channels: Whether a bootstrap block covers all channels, instead of one.
    """
    values = dataset["value"].transpose("component", "strength", "series")
    if dataset.sizes["series"] == 0:
        blocks = Blocks(np.empty(0))
        probe = _build_undefined_probe(list(features), draws).expand_dims(
            component=len(values), strength=values.shape[1]
        )
        undefined_reason = dataset.attrs.get("reason", "the record has no windows to probe")
    else:
        splits = Splits.from_labels(dataset["split"].values)
        blocks = Blocks.from_windows(dataset.isel(series=splits.test), span_channels, dataset.sizes["time"])
        weights = draw_bootstrap_weights(blocks.labels, draws=draws, seed=seed)
        grid = [
            [
                _probe_layers(features, (i, j), target[:, None], splits, penalties, weights, seed).isel(
                    target=0
                )
                for j, target in enumerate(by_strength)
            ]
            for i, by_strength in enumerate(values.values)
        ]
        probe = xr.concat([xr.concat(row, "strength") for row in grid], "component")
        undefined_reason = CONSTANT_TARGET_REASON
    return merge_variables(
        dataset["component"].coords,
        dataset["strength"].coords,
        blocks.summarize_draws("probe_r", probe["r"], PROBE_R_LONG_NAME, limits=(-1, 1), keep_draws=True),
        blocks.build_reason_variable("probe_r", probe["r"].isel(draw=0), undefined_reason),
        blocks.summarize_draws(
            "probe_r_shuffled", probe["shuffled"], f"{PROBE_R_LONG_NAME}, shuffled", limits=(-1, 1)
        ),
        _describe_selection(probe),
        {
            "probe_r_profile": attach_long_name(probe["profile"], f"{PROBE_R_LONG_NAME}, by layer"),
            "probe_blocks": attach_long_name(
                xr.DataArray(blocks.count), "number of blocks in the probe's test split"
            ),
        },
    )


def _probe_layers(
    features: LayerFeatures,
    index: tuple[int, ...],
    values: Array,
    splits: Splits,
    penalties: Sequence[float],
    weights: Array,
    seed: int,
) -> xr.Dataset:
    """Probe every layer for `values`, (series, target), and for a shuffled copy of them."""
    train, validation, test = (
        np.hstack([values[rows], shuffle_labels(values[rows], seed, name)]).astype(np.float64)
        for name, rows in zip(Splits._fields, splits, strict=True)
    )
    layers = get_layer_names(features)

    def read_splits(layer: str) -> list[Array]:
        states = read_layer(features, layer, len(values), index)
        return [states[rows] for rows in splits]

    selection = select_ridge_probe(layers, read_splits, train, validation, penalties)
    r = compute_correlation(selection.test_predictions, test.T, weights)
    r_by_layer = compute_correlation(selection.test_predictions_by_layer, test.T, weights[:1])[..., 0]
    unshuffled = slice(values.shape[1])
    return xr.Dataset(
        {
            "r": (("target", "draw"), r[unshuffled]),
            "shuffled": (("target", "draw"), r[unshuffled.stop :]),
            "profile": (("target", "layer"), r_by_layer[:, unshuffled].T),
            "chosen_layer": ("target", np.array(layers)[selection.layer_indices[unshuffled]]),
            "penalty": ("target", selection.penalties[unshuffled]),
        },
        {"layer": layers},
    )


def _build_undefined_probe(layers: list[str], draws: int) -> xr.Dataset:
    missing = ("draw", np.full(1 + draws, np.nan))
    profile = ("layer", np.full(len(layers), np.nan))
    return xr.Dataset(
        {"r": missing, "shuffled": missing, "profile": profile, "chosen_layer": "", "penalty": np.nan},
        {"layer": np.array(layers, dtype=str)},
    )


def _describe_selection(probe: xr.Dataset) -> dict[str, xr.DataArray]:
    return {
        "chosen_layer": attach_long_name(probe["chosen_layer"], "layer chosen on the validation split"),
        "penalty": attach_long_name(
            probe["penalty"], "ridge penalty per series, chosen on the validation split"
        ),
    }


def _compute_reference_correlation(reference: xr.Dataset | None, test_values: Array, weights: Array) -> Array:
    """Return r*, shape (parameter, draw), under the same bootstrap weights as the probe's r."""
    missing = np.full((test_values.shape[1], len(weights)), np.nan)
    if reference is None:
        return missing
    actual = reference["value"].transpose("series", "parameter").values
    if actual.shape != test_values.shape or not np.allclose(actual, test_values, rtol=1e-6, atol=0):
        raise DynaprobeError(
            "The conditional reference does not hold the series of this dataset's test split. "
            "Compute it from this dataset."
        )
    posterior_mean = reference["posterior_mean"].transpose("parameter", "series").values
    is_defined = np.isfinite(posterior_mean).all(axis=1, keepdims=True)
    return np.where(is_defined, compute_correlation(posterior_mean, actual.T, weights), missing)
