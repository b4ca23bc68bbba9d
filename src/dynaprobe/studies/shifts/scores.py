"""Scores each method on a dataset of shifted windows."""

from collections.abc import Mapping

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.core.progress import track_progress
from dynaprobe.core.store import unpack_layers
from dynaprobe.stats.blocks import SPAN_CHANNELS, Blocks
from dynaprobe.stats.intervals import attach_long_name, draw_bootstrap_weights, merge_variables
from dynaprobe.stats.splits import LayerFeatures
from dynaprobe.stats.weighted import compute_weighted_mean
from dynaprobe.studies.shifts.datasets import CALIBRATION
from dynaprobe.studies.shifts.detection import (
    compute_alarms,
    compute_detection_limits,
    explain_insufficient_blocks,
)
from dynaprobe.studies.shifts.probes import ShiftClassification
from dynaprobe.studies.shifts.processes import CLASSES, PAPER_CLASSES, STATIONARY

SCORES = {
    "macro_f1": "macro-F1 over four classes, at the layer chosen on the validation split",
    "macro_f1_last": "macro-F1 over four classes, at the last layer",
    "macro_f1_shuffled": "macro-F1 over four classes, with shuffled labels",
    "macro_f1_nonlinear": "macro-F1 over four classes, of a small network on the chosen layer",
    "macro_f1_extended": "macro-F1 over seven classes",
    "recall": "share of shifted test windows that raise the alarm",
    "false_alarms": "share of stationary test windows that raise the alarm",
}
DETAILS = {
    "confusion": "share of a class's test windows given each of four labels",
    "confusion_extended": "share of a class's test windows given each of seven labels",
    "chosen_layer": "layer chosen on the validation split",
    "penalty": "penalty per window, chosen on the validation split",
    "converged": "whether the chosen probe converged",
}
LABELS = {
    **dict.fromkeys(["actual", "predicted"], PAPER_CLASSES),
    **dict.fromkeys(["actual_extended", "predicted_extended"], CLASSES),
    "shift": CLASSES[1:],
}


def group_features_by_method(features: xr.Dataset, model: str) -> dict[str, LayerFeatures]:
    """Return the features by method and layer. If `model` is "", each stored layer is a separate baseline."""
    layers = unpack_layers(features, "features")
    return {model: layers} if model else {name: {"statistics": values} for name, values in layers.items()}


def compute_confusion(predicted: Array, weights: Array) -> Array:
    """Return the confusion fractions, shape (actual, predicted, draw), of labels with shape (class, series)."""
    return compute_weighted_mean(
        (predicted[:, None] == np.arange(len(predicted))[:, None]).astype(float), weights
    )


def compute_macro_f1(predicted: Array, weights: Array) -> Array:
    """Return the macro-F1, shape (draw,). With equal class sizes, F1 = 2·diagonal / (1 + column sum)."""
    confusion = compute_confusion(predicted, weights)
    return np.mean(2 * np.einsum("ccd->cd", confusion) / (1 + confusion.sum(axis=0)), axis=0)


def score_shifts(
    methods: Mapping[str, LayerFeatures],
    dataset: xr.Dataset,
    *,
    draws: int,
    seed: int,
    span_channels: bool = SPAN_CHANNELS,
) -> xr.Dataset:
    """Return the classification scores by method and strength, and detection limits if `dataset` is complete.

    Args:
        methods: Each method's features by layer, shape (cell, series, feature).
        dataset: The simulated or real windows.
        draws: The number of bootstrap draws.
        seed: The seed of the bootstrap, the shuffled labels and the nonlinear probe.
        span_channels: For real windows, whether a bootstrap block spans all channels.
    """
    length, is_real = dataset.sizes["time"], "start" in dataset
    dataset = dataset.drop_vars("context").load()
    test = dataset.isel(series=dataset["split"].values == "test")
    blocks = (
        Blocks.from_windows(test, span_channels, length)
        if is_real
        else Blocks(np.arange(test.sizes["series"]))
    )
    weights = draw_bootstrap_weights(blocks.labels, draws=draws, seed=seed)
    strengths = dataset["strength"].values[dataset["kind"].values == PAPER_CLASSES[1]]
    rows = [
        [
            _score_strength(ShiftClassification(features, dataset, PAPER_CLASSES, strength), weights, seed)
            for strength in track_progress(list(strengths), name)
        ]
        for name, features in methods.items()
    ]
    scores = xr.concat([xr.concat(row, "strength") for row in rows], "method")
    labels = {dim: list(names) for dim, names in LABELS.items() if dim in scores.dims}
    scores = scores.assign_coords({"method": list(methods), "strength": strengths, **labels})
    result = merge_variables(
        *(
            blocks.summarize_draws(
                name, scores[name], long_name, limits=(0, 1), keep_draws=name == "macro_f1"
            )
            for name, long_name in SCORES.items()
            if name in scores
        ),
        {
            name: attach_long_name(scores[name], long_name)
            for name, long_name in DETAILS.items()
            if name in scores
        },
        blocks.build_reason_variable("macro_f1", scores["macro_f1"].isel(draw=0), ""),
    ).assign_attrs(test_windows=test.sizes["series"], test_blocks=blocks.count)
    if "recall" not in result:
        return result
    count_attribute = "calibration_time_blocks" if span_channels else "calibration_blocks"
    undefined = explain_insufficient_blocks(dataset.attrs[count_attribute], blocks.count) if is_real else ""
    return merge_variables(result, compute_detection_limits(result, real=is_real, undefined=undefined))


def _score_strength(task: ShiftClassification, weights: Array, seed: int) -> xr.Dataset:
    best, (*_, last) = task.fit()
    predicted = task.predict(best)
    variables = {
        "macro_f1": ("draw", compute_macro_f1(predicted, weights)),
        "macro_f1_last": ("draw", compute_macro_f1(task.predict(last), weights)),
        "macro_f1_shuffled": ("draw", compute_macro_f1(task.predict_shuffled(best, seed), weights)),
        "confusion": (("actual", "predicted"), compute_confusion(predicted, weights[:1])[..., 0]),
        "chosen_layer": best.layer,
        "penalty": best.probe.penalty,
        "converged": best.probe.converged,
    }
    if CALIBRATION not in task.dataset["kind"].values:
        return xr.Dataset(variables)
    extended_task = ShiftClassification(task.features, task.dataset, CLASSES, task.strength)
    extended = extended_task.predict(extended_task.fit().selected)
    alarms = [
        compute_alarms(ShiftClassification(task.features, task.dataset, (STATIONARY, kind), task.strength))
        for kind in CLASSES[1:]
    ]
    rates = compute_weighted_mean(np.array(alarms, float), weights)
    variables |= {
        "macro_f1_nonlinear": ("draw", compute_macro_f1(task.predict_nonlinear(best.layer, seed), weights)),
        "macro_f1_extended": ("draw", compute_macro_f1(extended, weights)),
        "confusion_extended": (
            ("actual_extended", "predicted_extended"),
            compute_confusion(extended, weights[:1])[..., 0],
        ),
        "false_alarms": (("shift", "draw"), rates[:, 0]),
        "recall": (("shift", "draw"), rates[:, 1]),
    }
    return xr.Dataset(variables)
