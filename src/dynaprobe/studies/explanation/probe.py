"""A linear probe of the events' effect size, from a model's hidden states."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from dynaprobe.analysis.probing.selection import select_ridge_probe
from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.core.errors import DynaprobeError, NotApplicable
from dynaprobe.core.store import build_dataset
from dynaprobe.models.forecaster import Forecaster
from dynaprobe.series.splits import SPLITS
from dynaprobe.stats.blocks import Blocks
from dynaprobe.stats.intervals import draw_bootstrap_weights, merge_variables
from dynaprobe.stats.splits import shuffle_labels
from dynaprobe.stats.weighted import compute_correlation
from dynaprobe.studies.explanation.events import EventDesign, fit_event_effects
lazy from dynaprobe.studies.explanation.features import extract_covariate_features

MIN_SPLIT_WINDOWS = 8
# The validation and test splits each have this fraction of the training split's windows.
HELD_OUT_FRACTION = 1 / 4
LONG_NAMES = {
    "probe_r": "correlation of a linear probe of the hidden states with the effect size",
    "probe_r_without_covariate": "probe r when the model receives the target alone",
    "probe_r_shuffled": "probe r with shuffled labels",
    "least_squares_r": "correlation of the least-squares coefficient with the effect size",
}


class ProbeSplit(NamedTuple):
    """Series with random effects. `targets` and `events` are (series, context), and the others (series,)."""

    targets: Array
    events: Array
    effects: Array
    deviations: Array
    blocks: Blocks


def probe_effect_size(model: Forecaster, design: EventDesign, window_count: int, draws: int) -> xr.Dataset:
    """Return the variables in `LONG_NAMES` by event count, with intervals, or NaN with a reason.

    One probe is fitted on all event counts together. The future has no event, so the states show only what the
    model infers from the context.

    Args:
        model: The forecaster. One that cannot read covariates is probed on the target alone.
        design: The windows and events. The splits are chronological.
        window_count: The number of training windows.
        draws: The number of bootstrap draws.
    """
    correlations = dict.fromkeys(LONG_NAMES, np.full((len(design.event_counts), 1 + draws), np.nan))
    blocks, layer, reason = Blocks(np.empty(0)), "", ""
    try:
        splits = _build_splits(design, window_count)
        test = splits[-1]
        blocks = test.blocks
        weights = draw_bootstrap_weights(blocks.labels, draws=draws, seed=design.seed)

        def correlate(predictions: Array) -> Array:
            shape = (len(design.event_counts), -1)
            return compute_correlation(predictions.reshape(shape), test.effects.reshape(shape), weights)

        coefficients = fit_event_effects(test.targets, test.events, design.season)
        correlations["least_squares_r"] = correlate(coefficients / test.deviations)
        predictions, layer = _predict_effects(model, design, splits)
        correlations |= {name: correlate(values) for name, values in predictions.items()}
    except NotApplicable as error:
        reason = str(error)
    arrays = {
        name: xr.DataArray(values, dims=("event_count", "draw")) for name, values in correlations.items()
    }
    return merge_variables(
        *(blocks.summarize_draws(name, arrays[name], LONG_NAMES[name], limits=(-1, 1)) for name in arrays),
        blocks.build_reason_variable("probe_r", arrays["probe_r"].isel(draw=0), reason),
        build_dataset({"chosen_layer": ((), layer, "layer chosen on the validation split")}),
    )


def _build_splits(design: EventDesign, window_count: int) -> list[ProbeSplit]:
    """Return the train, validation and test series. A test window appears once for each event count."""
    if not window_count:
        raise NotApplicable("probe_window_count is 0")
    splits, event_count_size = [], len(design.event_counts)
    for name in SPLITS:
        count = window_count if name == "train" else int(HELD_OUT_FRACTION * window_count)
        windows = design.draw_windows(max(count, MIN_SPLIT_WINDOWS), name)
        if len(windows) < MIN_SPLIT_WINDOWS:
            raise NotApplicable(
                f"the {name} split has {len(windows)} windows of {design.context + design.horizon} steps, and the "
                f"probe needs {MIN_SPLIT_WINDOWS}; use a longer record or a shorter context"
            )
        rows = np.arange(len(windows))
        count_indices = rows % event_count_size
        if name == "test":
            count_indices, rows = np.divmod(np.arange(event_count_size * len(windows)), len(windows))
        stream = create_random_stream(design.seed, "covariate effects", name)
        effects = stream.uniform(-design.strengths[-1], design.strengths[-1], len(windows))[rows]
        events, deviations = windows.past_events[count_indices, rows], windows.deviation[rows, 0]
        targets = windows.history[rows] + (effects * deviations)[:, None] * events
        splits.append(ProbeSplit(targets, events, effects, deviations, windows.blocks))
    return splits


def _predict_effects(
    model: Forecaster, design: EventDesign, splits: list[ProbeSplit]
) -> tuple[dict[str, Array], str]:
    """Return the test predictions of the probe and its controls, by variable name, and the probe's layer."""
    model = model.require_layers()
    try:
        model.limits.validate_lengths(model.name, design.context, design.horizon)
    except DynaprobeError as error:
        raise NotApplicable(
            f"the probe needs a single forward pass, and {str(error).partition('. ')[0]}"
        ) from None
    targets = np.concatenate([split.targets for split in splits])
    boundaries = np.cumsum([len(split.targets) for split in splits[:-1]])
    train_labels, validation_labels = (
        np.column_stack([split.effects, shuffle_labels(split.effects, design.seed, name)])
        for name, split in zip(SPLITS, splits[:-1], strict=False)
    )

    def fit_probe(features: Mapping[str, Array]) -> tuple[Array, Array, str]:
        selection = select_ridge_probe(
            model.layers, lambda layer: np.split(features[layer], boundaries), train_labels, validation_labels
        )
        predictions, shuffled_predictions = selection.test_predictions
        return predictions, shuffled_predictions, model.layers[selection.layer_indices[0]]

    if model.capabilities.known_covariates:
        covariate = np.pad(np.concatenate([split.events for split in splits]), [(0, 0), (0, design.horizon)])
        predictions, shuffled, layer = fit_probe(extract_covariate_features(model, targets, covariate))
        results = {"probe_r": predictions, "probe_r_shuffled": shuffled}
        # A user's function may require its covariates.
        if model.checkpoint is not None:
            results["probe_r_without_covariate"] = fit_probe(model.activations(targets, design.horizon))[0]
        return results, layer
    predictions, shuffled, layer = fit_probe(model.activations(targets, design.horizon))
    return {
        "probe_r": predictions,
        "probe_r_shuffled": shuffled,
        "probe_r_without_covariate": predictions,
    }, layer
