"""A linear probe of one site, as an object, and its scores beside three controls."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike
from scipy.special import softmax

from dynaprobe.analysis.probing.accessibility import CONSTANT_TARGET_REASON, PROBE_R_LONG_NAME
from dynaprobe.analysis.probing.raw_features import raw_features
from dynaprobe.analysis.probing.selection import select_logistic_probe
from dynaprobe.analysis.representations.features import extract_pooled_features, use_random_weights
from dynaprobe.analysis.representations.files import read_object, write_object
from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.store import PathLike
from dynaprobe.models.model import Model
from dynaprobe.stats.blocks import Blocks
from dynaprobe.stats.intervals import (
    build_reason_variable,
    draw_bootstrap_weights,
    merge_variables,
    summarize_draws,
)
from dynaprobe.stats.logistic import LOGISTIC_PENALTIES
from dynaprobe.stats.moments import divide_or_nan
from dynaprobe.stats.ridge import RIDGE_PENALTIES, LinearMap, RidgePath
from dynaprobe.stats.splits import Splits, shuffle_labels
from dynaprobe.stats.weighted import compute_correlation, compute_weighted_mean

# Maps the suffix of a score's name to the suffix of its long name.
CONTROL_SUFFIXES = {
    "": "",
    "_random": ", with random weights",
    "_raw": ", from raw-series features",
    "_shuffled": ", with shuffled labels",
}


@dataclass(frozen=True, eq=False, repr=False)
class Probe:
    """A linear map from a site's mean over time tokens to parameter values or class logits.

    Attributes:
        site: The site that the probe reads.
        readout: The affine map from (series, width) features to (series, target).
        targets: The parameter names, or the class labels of a classifier.
        is_classifier: Whether the probe was fitted on class labels.
        horizon: The horizon of the forward pass that gives the features.
        scores: The test scores and those of the controls, with intervals. Its attributes identify the model.
    """

    site: str
    readout: LinearMap
    targets: list[str | float]
    is_classifier: bool
    horizon: int
    scores: xr.Dataset

    @property
    def directions(self) -> xr.DataArray:
        """The unit vector along which each target's prediction increases fastest, shape (target, width)."""
        weights = self.readout.weights.T
        unit_vectors = divide_or_nan(weights, np.linalg.norm(weights, axis=1, keepdims=True))
        return xr.DataArray(unit_vectors, {"target": self.targets}, ("target", "width"))

    def predict(self, model: Model, x: ArrayLike) -> Array:
        """Return the parameters of `x`, (series, context), as (series, parameter), or its class labels, (series,)."""
        outputs = self._compute_outputs(model, x)
        return np.array(self.targets)[outputs.argmax(1)] if self.is_classifier else outputs

    def predict_probabilities(self, model: Model, x: ArrayLike) -> Array:
        """Return a classifier's probabilities for `x` under equal class priors, shape (series, class)."""
        if not self.is_classifier:
            raise DynaprobeError(f"{self} is a regression. Call predict, or fit a probe with labels=.")
        return softmax(self._compute_outputs(model, x), axis=1)

    def save(self, path: PathLike) -> None:
        """Write the probe and its scores to the safetensors file `path`."""
        tensors = {name: torch.tensor(values) for name, values in vars(self.readout).items()}
        fields = {name: value for name, value in vars(self).items() if name != "readout"}
        write_object(path, "probe", tensors, fields | {"scores": self.scores.to_dict()})

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read a probe that `save` wrote."""
        tensors, fields = read_object(path, "probe")
        readout = LinearMap(tensors["weights"].numpy(), tensors["intercept"].numpy())
        return cls(readout=readout, scores=xr.Dataset.from_dict(fields.pop("scores")), **fields)

    def _compute_outputs(self, model: Model, x: ArrayLike) -> Array:
        if not isinstance(model, Model) or not model.matches_revision(self.scores.attrs["revision"]):
            raise DynaprobeError(
                f"{self} needs the loaded model {self.scores.attrs['model']} with the weights that it was fitted on; "
                f"got {model!r}. Fit a new probe, or apply probe.readout to your own features."
            )
        contexts = model.validate_context(x, self.horizon)
        return self.readout(extract_pooled_features(model, contexts, self.horizon, [self.site])[self.site])

    def __repr__(self) -> str:
        return f'Probe("{self.site}", targets={self.targets})'


def fit_site_probe(
    model: Model, dataset: xr.Dataset, site: str, *, horizon: int, draws: int, seed: int
) -> Probe:
    """Fit a probe on the training split, select its penalty on the validation split, and score it on the test split.

    Args:
        model: The model.
        dataset: Holds `context`, `value` and `split`. With a coordinate `label`, `value` is a one-hot class.
        site: The site to read.
        horizon: The horizon of the forward pass.
        draws: The number of bootstrap samples.
        seed: The seed of the bootstrap, the random weights and the shuffled labels.
    """
    contexts, is_classifier = dataset["context"].values, "label" in dataset.coords
    if is_classifier:
        _validate_class_counts(dataset, Splits.from_labels(dataset["split"].values))
    features = extract_pooled_features(model, contexts, horizon, [site])[site]
    with use_random_weights(model, seed) as random_model:
        random_features = extract_pooled_features(random_model, contexts, horizon, [site])[site]
    readout, scores = fit_controlled_probe(
        features, random_features, raw_features(contexts), dataset, draws=draws, seed=seed
    )
    scores.attrs = {"kind": "probe", "site": site, "model": model.name, "revision": model.revision}
    targets = dataset["label" if is_classifier else "parameter"].values.tolist()
    return Probe(site, readout, targets, is_classifier, horizon, scores)


def fit_controlled_probe(
    features: Array, random_features: Array, raw: Array, dataset: xr.Dataset, *, draws: int, seed: int
) -> tuple[LinearMap, xr.Dataset]:
    """Return the probe of `features`, and its test scores beside those of the controls.

    The three arrays have shape (series, feature). They are from the model, the model with random weights, and the
    series themselves. The other arguments are those of `fit_site_probe`.
    """
    values, splits = dataset["value"].values, Splits.from_labels(dataset["split"].values)
    shuffled_values = values.copy()
    for name, rows in splits._asdict().items():
        shuffled_values[rows] = shuffle_labels(values[rows], seed, name)
    problems = {
        "": (features, values),
        "_random": (random_features, values),
        "_raw": (raw, values),
        "_shuffled": (features, shuffled_values),
    }
    fit_readout = _fit_classifier if "label" in dataset.coords else fit_regression
    readouts = {suffix: fit_readout(*problem, splits) for suffix, problem in problems.items()}
    predictions = {
        suffix: (readouts[suffix](inputs[splits.test]), targets[splits.test])
        for suffix, (inputs, targets) in problems.items()
    }
    return readouts[""], _score_predictions(predictions, dataset.isel(series=splits.test), draws, seed)


def _validate_class_counts(dataset: xr.Dataset, splits: Splits) -> None:
    for name, rows in splits._asdict().items():
        if missing := dataset["label"].values[~dataset["value"].values[rows].any(0)].tolist():
            raise DynaprobeError(
                f"The {name} split has no series with the labels {missing}. Rows are split in their order, so "
                "shuffle independent series that are sorted by class, or give more series of these classes."
            )


def fit_regression(features: Array, values: Array, splits: Splits) -> LinearMap:
    """Return the ridge regression of each column of `values` at its best validation penalty."""
    path, train_values = RidgePath(features[splits.train]), values[splits.train]
    predictions = path.predict(features[splits.validation], train_values, RIDGE_PENALTIES)
    penalty_indices = np.square(predictions - values[splits.validation]).mean(1).argmin(0)
    fits = [
        path.fit(column, RIDGE_PENALTIES[i])
        for column, i in zip(train_values.T, penalty_indices, strict=True)
    ]
    return LinearMap(np.hstack([fit.weights for fit in fits]), np.hstack([fit.intercept for fit in fits]))


def _fit_classifier(features: Array, one_hot: Array, splits: Splits) -> LinearMap:
    """Return the logits of the logistic regression with the best validation log-likelihood."""
    labels = one_hot.argmax(1)
    selection = select_logistic_probe(
        ["site"],
        lambda _: [features[rows] for rows in splits],
        labels[splits.train],
        labels[splits.validation],
        LOGISTIC_PENALTIES,
        criterion="log_likelihood",
    )
    return selection.selected.probe.logits


def _score_predictions(
    predictions: dict[str, tuple[Array, Array]], test: xr.Dataset, draws: int, seed: int
) -> xr.Dataset:
    """Score each control's (predicted, actual) pair of (series, target) arrays on the split `test`."""
    blocks = Blocks.from_overlapping_windows(test, test.sizes["time"])
    weights = draw_bootstrap_weights(
        blocks.labels if blocks else test.sizes["series"], draws=draws, seed=seed
    )
    is_classifier = "label" in test.coords
    name, long_name = (
        ("accuracy", "balanced test accuracy") if is_classifier else ("probe_r", PROBE_R_LONG_NAME)
    )
    summaries = []
    for suffix, (predicted, actual) in predictions.items():
        if is_classifier:
            score = xr.DataArray(_compute_balanced_accuracy(predicted, actual, weights), dims="draw")
        else:
            correlations = compute_correlation(predicted.T, actual.T, weights)
            score = xr.DataArray(correlations, test["parameter"].coords, ("parameter", "draw"))
        if blocks:
            score = score.copy(data=blocks.widen_draws(score.values, (0 if is_classifier else -1, 1)))
        summaries.append(summarize_draws(name + suffix, score, long_name + CONTROL_SUFFIXES[suffix]))
    interval_reason = blocks.missing_interval_reason if blocks else ""
    reasons = xr.where(summaries[0][name].isnull(), CONSTANT_TARGET_REASON, interval_reason)
    return merge_variables(*summaries, build_reason_variable(name, reasons))


def _compute_balanced_accuracy(logits: Array, one_hot: Array, weights: Array) -> Array:
    """Return the mean recall of the classes that each bootstrap sample contains, shape (draw,)."""
    is_correct = logits.argmax(1) == one_hot.argmax(1)
    recalls = divide_or_nan(
        compute_weighted_mean(one_hot.T * is_correct, weights), compute_weighted_mean(one_hot.T, weights)
    )
    return np.nanmean(recalls, axis=0)
