"""Debiased linear centered kernel alignment (CKA) between the layers of two models."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from dynaprobe.analysis.representations.features import extract_pooled_features
from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.progress import track_progress
from dynaprobe.models.forecaster import Forecaster
from dynaprobe.models.loading import load_model
from dynaprobe.stats.intervals import attach_long_name, build_reason_variable
from dynaprobe.stats.moments import divide_or_nan

# Maps sorted indices of series to their (series, width) features by layer.
type FeatureReader = Callable[[Array], Mapping[str, Array]]

MIN_SERIES_COUNT = 4
MAX_BATCH_SIZE = 512
CONSTANT_LAYER_REASON = "a layer's mean over tokens does not vary between these series"


def compare_layers(
    model: Forecaster | str | os.PathLike[str],
    other_model: Forecaster | str | os.PathLike[str],
    x: ArrayLike,
    *,
    horizon: int = 64,
    sites: str | Sequence[str] | None = None,
    other_sites: str | Sequence[str] | None = None,
) -> xr.Dataset:
    """Measure how similarly each two layers of two models represent the same series.

    Each layer is averaged over its time tokens, so the models may differ in width and in patch length. More than
    512 series are processed in random batches, and the unbiased estimates of the batches are averaged.

    Args:
        model: A loaded model, or anything that `load_model` takes.
        other_model: The model to compare it with, which may be the same one.
        x: At least 4 series, shape (series, context).
        horizon: The horizon of the forward passes.
        sites: Names or globs among the sites of `model`. The default is the output of every block.
        other_sites: Likewise for `other_model`. The default is `sites`.

    Returns:
        `cka` (layer, other_layer). It is 1 for representations that are equal up to rotation and scale, and 0 in
        expectation for independent ones.
    """
    first, second = (
        (source if isinstance(source, Forecaster) else load_model(source)).require_layers()
        for source in (model, other_model)
    )
    layers, other_layers = first.resolve_sites(sites), second.resolve_sites(other_sites or sites)
    contexts = second.validate_context(first.validate_context(x, horizon), horizon)
    result = compare_features(
        lambda rows: extract_pooled_features(first, contexts[rows], horizon, layers),
        lambda rows: extract_pooled_features(second, contexts[rows], horizon, other_layers),
        len(contexts),
    )
    return result.assign_attrs(
        model=first.name, revision=first.revision, other_model=second.name, other_revision=second.revision
    )


def compare_features(
    read_features: FeatureReader, read_other_features: FeatureReader, series_count: int
) -> xr.Dataset:
    """Return `cka` (layer, other_layer) between the features that the two functions give for `series_count` series."""
    if series_count < MIN_SERIES_COUNT:
        raise DynaprobeError(
            f"Debiased CKA needs at least {MIN_SERIES_COUNT} series, but x has {series_count}. Give more series."
        )
    order = create_random_stream(0, "similarity batches").permutation(series_count)
    coordinates: dict[str, list[str]] = {}

    def read_batch(rows: Array) -> tuple[Iterable[Array], Iterable[Array]]:
        features, other_features = read_features(np.sort(rows)), read_other_features(np.sort(rows))
        coordinates.update(layer=list(features), other_layer=list(other_features))
        return features.values(), other_features.values()

    batches = np.array_split(order, -(-series_count // MAX_BATCH_SIZE))
    cka = compute_debiased_cka(map(read_batch, track_progress(batches, "similarity")))
    similarity = xr.DataArray(cka, coordinates, ("layer", "other_layer"))
    reasons = build_reason_variable("cka", xr.where(similarity.isnull(), CONSTANT_LAYER_REASON, ""))
    return reasons.assign(cka=attach_long_name(similarity, "debiased linear CKA")).assign_attrs(
        kind="similarity", series_count=series_count
    )


def compute_debiased_cka(batches: Iterable[tuple[Iterable[Array], Iterable[Array]]]) -> Array:
    """Return the minibatch CKA (Nguyen et al., 2021) of each two layers, shape (layer, other layer).

    Args:
        batches: For each batch, the (series, width) features of each layer of both models.
    """
    products = squares = other_squares = np.zeros(())
    for features, other_features in batches:
        grams, other_grams = (
            np.array(list(map(_compute_centered_gram, group))) for group in (features, other_features)
        )
        products = products + grams @ other_grams.T
        squares = squares + np.square(grams).sum(axis=1)
        other_squares = other_squares + np.square(other_grams).sum(axis=1)
    return divide_or_nan(products, np.sqrt(np.outer(squares, other_squares)))


def _compute_centered_gram(features: Array) -> Array:
    """Return the U-centered Gram matrix's upper triangle, scaled so that dot products are unbiased HSIC estimates."""
    count = len(features)
    # Subtracting the first row instead of the mean makes a constant layer exactly 0.
    shifted = features.astype(np.float64) - features[0]
    gram = shifted @ shifted.T
    np.fill_diagonal(gram, 0)
    means = gram.sum(axis=0) / (count - 2)
    centered = gram - means - means[:, None] + means.sum() / (count - 1)
    return centered[np.triu_indices(count, 1)] * np.sqrt(2 / (count * (count - 3)))
