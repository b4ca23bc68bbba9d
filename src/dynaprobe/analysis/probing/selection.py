"""Selects a linear probe's layer and penalty on the validation split. Layers are read one at a time."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.stats.logistic import LogisticPath, LogisticProbe, ValidatedProbe
from dynaprobe.stats.ridge import RIDGE_PENALTIES, RidgePath

# Returns a layer's train, validation and test features, each of shape (row, feature).
type SplitReader = Callable[[str], Sequence[Array]]


class RidgeSelection(NamedTuple):
    """The selected ridge probe of each target.

    Attributes:
        layer_indices: The index of the selected layer, shape (target,).
        penalties: The selected penalty, shape (target,).
        test_predictions: The selected probe's predictions, shape (target, test row).
        test_predictions_by_layer: Each layer's predictions at its best penalty, (layer, target, test row).
    """

    layer_indices: Array
    penalties: Array
    test_predictions: Array
    test_predictions_by_layer: Array


class LogisticLayerFit(NamedTuple):
    """One layer's logistic probe at its best penalty, and the label that it predicts for each test row."""

    layer: str
    probe: LogisticProbe
    test_predictions: Array


class LogisticSelection(NamedTuple):
    """The fit with the best validation score, and the fit of every layer in the given order."""

    selected: LogisticLayerFit
    by_layer: list[LogisticLayerFit]


def select_ridge_probe(
    layers: Sequence[str],
    read_splits: SplitReader,
    train_targets: Array,
    validation_targets: Array,
    penalties: Sequence[float] = RIDGE_PENALTIES,
    *,
    selection_target: int | None = None,
) -> RidgeSelection:
    """Select the layer and penalty with the lowest validation mean squared error. Ties go to the first.

    Args:
        layers: The names of the candidate layers.
        read_splits: Returns the train, validation and test features of a layer.
        train_targets: Shape (train row, target).
        validation_targets: Shape (validation row, target).
        penalties: The candidate ridge penalties.
        selection_target: The index of the target whose error selects for all targets. By default, each
            target has a separate selection.
    """
    validation_count, target_count = validation_targets.shape
    targets = np.arange(target_count)
    selectors = targets if selection_target is None else np.full(target_count, selection_target)
    layer_errors, penalty_indices, layer_predictions = [], [], []
    for layer in layers:
        train, validation, test = read_splits(layer)
        predictions = RidgePath(train).predict(np.concatenate([validation, test]), train_targets, penalties)
        errors = np.square(predictions[:, :validation_count] - validation_targets).mean(axis=1)[:, selectors]
        layer_errors.append(errors.min(axis=0))
        penalty_indices.append(errors.argmin(axis=0))
        layer_predictions.append(predictions[penalty_indices[-1], validation_count:, targets])
    layer_indices, by_layer = np.argmin(layer_errors, axis=0), np.array(layer_predictions)
    selected_penalties = np.asarray(penalties, float)[np.array(penalty_indices)[layer_indices, targets]]
    return RidgeSelection(layer_indices, selected_penalties, by_layer[layer_indices, targets], by_layer)


def select_logistic_probe(
    layers: Sequence[str],
    read_splits: SplitReader,
    train_labels: Array,
    validation_labels: Array,
    penalties: Sequence[float],
    *,
    criterion: Literal["accuracy", "log_likelihood"],
) -> LogisticSelection:
    """Select the layer and penalty with the best class-balanced validation score.

    Args:
        layers: The names of the candidate layers.
        read_splits: Returns the train, validation and test features of a layer.
        train_labels: Shape (train row,).
        validation_labels: Shape (validation row,).
        penalties: The candidate penalties.
        criterion: The score to maximize. The log-likelihood breaks ties in accuracy. Remaining ties go to the
            first layer and the largest penalty.
    """

    def get_score(candidate: ValidatedProbe) -> tuple[float, float]:
        return candidate.accuracy if criterion == "accuracy" else 0.0, candidate.log_likelihood

    def fit_layer(layer: str) -> tuple[tuple[float, float], LogisticLayerFit]:
        train, validation, test = read_splits(layer)
        candidates = LogisticPath(train, train_labels).validate_path(validation, validation_labels, penalties)
        best = max(candidates, key=get_score)
        return get_score(best), LogisticLayerFit(layer, best.probe, best.probe.predict(test))

    scores, fits = zip(*map(fit_layer, layers), strict=True)
    return LogisticSelection(fits[scores.index(max(scores))], list(fits))
