"""Probes that classify the shift in a window. All hyperparameters are selected on the validation split."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import xarray as xr
from sklearn.neural_network import MLPClassifier

from dynaprobe.analysis.probing.selection import LogisticLayerFit, LogisticSelection, select_logistic_probe
from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.series.splits import SPLITS
from dynaprobe.stats.logistic import LogisticPath
from dynaprobe.stats.ridge import Standardizer
from dynaprobe.stats.splits import LayerFeatures, get_layer_names, read_layer, shuffle_labels
from dynaprobe.studies.shifts.processes import STATIONARY

# Weak shifts in wide layers need larger penalties than the default grid has.
PENALTIES = (1e0, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5)
HIDDEN_UNITS, MAX_EPOCHS, EARLY_STOPPING_EPOCHS = 64, 100, 8


@dataclass(frozen=True)
class ShiftClassification:
    """The task of classifying `classes` at one strength. A label is an index into `classes`."""

    features: LayerFeatures
    dataset: xr.Dataset
    classes: Sequence[str]
    strength: float

    def read_cell(self, layer: str, kind: str, strength: float) -> Array:
        (index,) = np.flatnonzero(
            (self.dataset["kind"].values == kind) & (self.dataset["strength"].values == strength)
        )
        return read_layer(self.features, layer, self.dataset.sizes["series"], (int(index),))

    def read_splits(self, layer: str) -> list[Array]:
        """Return the training, validation and test features, with the rows ordered by class."""
        cells = [
            self.read_cell(layer, kind, 0 if kind == STATIONARY else self.strength) for kind in self.classes
        ]
        masks = [self.dataset["split"].values == split for split in SPLITS]
        return [np.concatenate([cell[mask] for cell in cells]) for mask in masks]

    def build_labels(self, split: str) -> Array:
        """Return the label of each row that `read_splits` gives for `split`."""
        return np.arange(len(self.classes)).repeat((self.dataset["split"].values == split).sum())

    def fit(self) -> LogisticSelection:
        """Fit a probe on each layer, and select one by validation likelihood, because accuracy has ties."""
        return select_logistic_probe(
            get_layer_names(self.features),
            self.read_splits,
            self.build_labels("train"),
            self.build_labels("validation"),
            PENALTIES,
            criterion="log_likelihood",
        )

    def predict(self, fit: LogisticLayerFit) -> Array:
        """Return the predicted label of each test window, shape (class, series)."""
        return self._reshape_by_class(fit.test_predictions)

    def predict_shuffled(self, fit: LogisticLayerFit, seed: int) -> Array:
        """Return predictions like `predict`, after shuffling the training and test labels, as a chance control."""
        train, _, test = self.read_splits(fit.layer)
        train_labels, test_labels = (
            shuffle_labels(self.build_labels(split), seed, split) for split in ("train", "test")
        )
        probe = LogisticPath(train, train_labels).fit(fit.probe.penalty)
        return self._reshape_by_class(probe.predict(test)[test_labels.argsort(kind="stable")])

    def predict_nonlinear(self, layer: str, seed: int) -> Array:
        """Return predictions like `predict`, from a perceptron with one hidden layer and early stopping."""
        train, validation, test = self.read_splits(layer)
        labels, validation_labels = self.build_labels("train"), self.build_labels("validation")
        standardizer = Standardizer.fit(train)
        train, validation, test = (
            standardizer(features).astype(np.float32) for features in (train, validation, test)
        )
        network = MLPClassifier(
            HIDDEN_UNITS,
            alpha=0.1,
            batch_size=min(128, len(train)),
            # Adam changes each weight by about the learning rate, so wide inputs need a smaller one.
            learning_rate_init=0.02 / np.sqrt(train.shape[1]),
            # With an integer seed, scikit-learn would use the same row order in every epoch.
            random_state=np.random.RandomState(create_random_stream(seed, "nonlinear probe").bit_generator),
        )
        best, best_likelihood, best_epoch = network, -np.inf, 0
        for epoch in range(MAX_EPOCHS):
            network.partial_fit(train, labels, classes=np.unique(labels))
            probabilities = network.predict_proba(validation)
            likelihood = np.log(probabilities[np.arange(len(validation)), validation_labels] + 1e-12).mean()
            if likelihood > best_likelihood + 1e-4:
                best, best_likelihood, best_epoch = deepcopy(network), likelihood, epoch
            elif epoch - best_epoch >= EARLY_STOPPING_EPOCHS:
                break
        return self._reshape_by_class(best.predict(test))

    def _reshape_by_class(self, values: Array) -> Array:
        return values.reshape(len(self.classes), -1)
