"""Scores a sparse autoencoder on held-out series, beside PCA with the same number of active components."""

from collections.abc import Callable

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from dynaprobe.analysis.representations.autoencoder import SparseAutoencoder
from dynaprobe.analysis.representations.features import iterate_tokens
from dynaprobe.analysis.representations.token_stream import TokenMoments
from dynaprobe.core.arrays import Array
from dynaprobe.core.store import build_dataset
from dynaprobe.models.model import Model
from dynaprobe.stats.moments import divide_or_nan

METHODS = ("autoencoder", "pca")
TOP_WINDOW_COUNT = 5
EXAMPLE_FEATURE_COUNT = 4

type Reconstruction = Callable[[Tensor], Tensor]


def score_autoencoder(
    model: Model, autoencoder: SparseAutoencoder, moments: TokenMoments, test: xr.Dataset, horizon: int
) -> xr.Dataset:
    """Return the reconstruction scores, and each feature's frequency, top windows and correlations.

    Args:
        model: The model.
        autoencoder: The trained autoencoder.
        moments: The moments of its training tokens, which PCA is fitted on.
        test: The held-out series: `context`, `row`, and `value` (series, parameter) if they have parameters.
        horizon: The horizon of the forward passes.
    """
    contexts, site = test["context"].values, autoencoder.site
    reconstructions: list[Reconstruction] = [autoencoder, build_pca_reconstruction(moments, autoencoder.k)]
    values = test["value"].values if "value" in test else np.empty((len(contexts), 0))
    statistics = _FeatureStatistics(autoencoder.feature_count, values)
    squared_errors, squared_deviation = np.zeros(len(METHODS)), 0.0
    for rows, activations in iterate_tokens(model, contexts, horizon, [site]):
        tokens = activations[site]
        squared_errors += [
            float((function(tokens) - tokens).double().square().sum()) for function in reconstructions
        ]
        squared_deviation += float((tokens - moments.mean).square().sum())
        statistics.update(rows, autoencoder.encode(tokens).cpu().numpy())

    frequency, is_active = statistics.active_counts / statistics.token_count, statistics.top_values.T > 0
    top_windows = np.where(is_active, test["row"].values[statistics.top_rows.T], -1)
    variables: dict[str, tuple[tuple[str, ...], Array | float, str]] = {
        "explained_variance": (
            ("reconstruction",),
            1 - squared_errors / squared_deviation,
            "explained variance of held-out tokens",
        ),
        "dead_fraction": (
            (),
            np.mean(frequency == 0),
            "fraction of features that no held-out token activates",
        ),
        "frequency": (("feature",), frequency, "fraction of held-out tokens that activate the feature"),
        "top_window": (
            ("feature", "rank"),
            top_windows,
            "index of the window, or -1 if the feature is inactive",
        ),
        "top_activation": (
            ("feature", "rank"),
            statistics.top_values.T,
            "largest value of the feature in the window",
        ),
    }
    if model.limits.max_horizon:
        errors = _compute_forecast_errors(model, site, reconstructions, contexts, horizon)
        long_name = "root mean square change of the forecast, in standard deviations of the context"
        variables["forecast_error"] = (("reconstruction",), errors, long_name)
    coordinates = {"reconstruction": (("reconstruction",), np.array(METHODS), "reconstruction method")}
    relevance = statistics.top_values[0]
    if "value" in test:
        correlations = statistics.compute_correlations()
        relevance = np.nan_to_num(np.abs(correlations)).max(axis=1)
        long_name = (
            "correlation of the feature's mean over tokens with the parameter; NaN if either is constant"
        )
        variables["correlation"] = (("feature", "parameter"), correlations, long_name)
        coordinates["parameter"] = (("parameter",), test["parameter"].values, "parameter code")
    examples = np.argsort(-relevance, kind="stable")[:EXAMPLE_FEATURE_COUNT]
    example_contexts = np.where(
        is_active[examples, :, None], contexts[statistics.top_rows.T[examples]], np.nan
    )
    variables["example_context"] = (
        ("example", "rank", "time"),
        example_contexts,
        "top windows of the feature",
    )
    coordinates["example"] = (("example",), examples, "index of the feature")
    return build_dataset(variables, coordinates, {"kind": "autoencoder", "site": site, "k": autoencoder.k})


def build_pca_reconstruction(moments: TokenMoments, component_count: int) -> Reconstruction:
    """Return the projection of a site's tensor on the first `component_count` principal components."""
    mean, components = (
        moments.mean.float(),
        torch.linalg.eigh(moments.covariance)[1][:, -component_count:].float(),
    )

    def project_tokens(activation: Tensor) -> Tensor:
        return ((activation.flatten(2) - mean) @ components @ components.T + mean).reshape(activation.shape)

    return project_tokens


def _compute_forecast_errors(
    model: Model, site: str, reconstructions: list[Reconstruction], contexts: Array, horizon: int
) -> Array:
    intact_forecast, errors = model.forecast(contexts, horizon), []
    for function in reconstructions:
        with model.intervene({site: function}):
            change = (model.forecast(contexts, horizon) - intact_forecast) / contexts.std(
                axis=1, keepdims=True
            )
        errors.append(np.sqrt(np.square(change).mean()))
    return np.array(errors)


class _FeatureStatistics:
    """Running statistics of each feature. Their size does not depend on the number of series."""

    def __init__(self, feature_count: int, values: Array) -> None:
        self.centered_values = values - values.mean(axis=0)
        self.token_count, self.active_counts = 0, np.zeros(feature_count)
        self.top_values = np.zeros((TOP_WINDOW_COUNT, feature_count))
        self.top_rows = np.zeros((TOP_WINDOW_COUNT, feature_count), int)
        self.sums, self.squares = np.zeros(feature_count), np.zeros(feature_count)
        self.products = np.zeros((feature_count, values.shape[1]))

    def update(self, rows: slice, codes: Array) -> None:
        """Add the feature values `codes`, (series, token, feature), of the series `rows`."""
        self.token_count += codes.shape[0] * codes.shape[1]
        self.active_counts += (codes > 0).sum(axis=(0, 1))
        means, maxima = codes.mean(axis=1, dtype=np.float64), codes.max(axis=1)
        self.sums += means.sum(axis=0)
        self.squares += np.square(means).sum(axis=0)
        self.products += means.T @ self.centered_values[rows]
        indices = np.broadcast_to(np.arange(rows.start, rows.stop)[:, None], maxima.shape)
        candidates, candidate_rows = np.vstack([self.top_values, maxima]), np.vstack([self.top_rows, indices])
        order = np.argsort(-candidates, axis=0, kind="stable")[:TOP_WINDOW_COUNT]
        self.top_values, self.top_rows = (
            np.take_along_axis(array, order, 0) for array in (candidates, candidate_rows)
        )

    def compute_correlations(self) -> Array:
        """Return Pearson's r between each feature's mean over tokens and each parameter, (feature, parameter)."""
        feature_squares = np.maximum(self.squares - self.sums**2 / len(self.centered_values), 0)
        return divide_or_nan(
            self.products, np.sqrt(np.outer(feature_squares, np.square(self.centered_values).sum(axis=0)))
        )
