"""Trains and scores the sparse autoencoder of one site."""

from dataclasses import replace

import numpy as np
import xarray as xr

from dynaprobe.analysis.representations.autoencoder import SparseAutoencoder
from dynaprobe.analysis.representations.autoencoder_scores import score_autoencoder
from dynaprobe.analysis.representations.autoencoder_training import train_autoencoder
from dynaprobe.analysis.representations.features import iterate_tokens, resolve_single_site
from dynaprobe.core.arrays import create_random_stream
from dynaprobe.models.model import Model


def fit_site_autoencoder(
    model: Model,
    dataset: xr.Dataset,
    *,
    site: str | None,
    feature_count: int | None,
    k: int,
    step_count: int,
    horizon: int,
    seed: int,
) -> SparseAutoencoder:
    """Train an autoencoder on the training split of `dataset`, and attach its scores on the test split.

    `dataset` holds `context`, `split` and, if the series have parameters, `value`. A `site` of None means the output of
    the middle block. The other arguments are those of `train_autoencoder`.
    """
    name = resolve_single_site(model, site or model.layers[(len(model.layers) - 1) // 2])
    splits = dataset["split"].values
    # A buffer then holds a random sample of the series, even if they are sorted.
    rows = create_random_stream(seed, "autoencoder series").permutation(np.flatnonzero(splits == "train"))
    contexts = dataset["context"].values[rows]
    autoencoder, moments = train_autoencoder(
        lambda: (batch[name].flatten(0, 1) for _, batch in iterate_tokens(model, contexts, horizon, [name])),
        name,
        feature_count=feature_count,
        k=k,
        step_count=step_count,
        seed=seed,
    )
    test = dataset.isel(series=splits == "test")
    if "row" not in test:
        test["row"] = ("series", np.arange(test.sizes["series"]))
    scores = score_autoencoder(model, autoencoder, moments, test, horizon)
    return replace(autoencoder, scores=scores.assign_attrs(step_count=step_count, model=model.name))
