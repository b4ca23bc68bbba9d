"""Reads a model's sites as features, in batches."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.loading import load_model
from dynaprobe.models.model import Model
from dynaprobe.models.weights import randomise_weights


def resolve_single_site(model: Model, site: str) -> str:
    """Return the one site of `model` that the name or glob `site` matches."""
    sites = model.resolve_sites(site)
    if len(sites) > 1:
        raise DynaprobeError(
            f'site={site!r} matches {len(sites)} sites of {model.name}. Name one of them, such as "{sites[0]}".'
        )
    return sites[0]


def iterate_tokens(
    model: Model, x: Array, horizon: int, sites: Sequence[str]
) -> Iterator[tuple[slice, dict[str, Tensor]]]:
    """Yield each batch's rows of `x`, and by site its (series, token, width) tensor, with heads concatenated."""
    for batch in model.iterate_activations(x, horizon, sites):
        tokens = {site: activation.flatten(2) for site, activation in batch.activations.items()}
        for site, activation in tokens.items():
            if not activation.isfinite().all():
                raise DynaprobeError(
                    f'The site "{site}" of {model.name} has NaN or infinite values. Check the model on these series.'
                )
        yield batch.rows, tokens


def build_time_token_mask(model: Model, site: str, context_length: int, horizon: int) -> Tensor:
    """Return whether each token of `site` is a context or future token, shape (token,)."""
    kinds = model.describe_tokens(site, context_length, horizon)["token_kind"].values
    is_time_token = kinds != "special"
    return torch.tensor(is_time_token | ~is_time_token.any(), device=model.device)


def extract_pooled_features(model: Model, x: Array, horizon: int, sites: Sequence[str]) -> dict[str, Array]:
    """Return each site's mean over its context and future tokens, shape (series, width)."""
    masks = {site: build_time_token_mask(model, site, x.shape[1], horizon) for site in sites}
    batches = [
        [tokens[site][:, masks[site]].mean(1).cpu().numpy() for site in sites]
        for _, tokens in iterate_tokens(model, x, horizon, sites)
    ]
    return dict(zip(sites, map(np.concatenate, zip(*batches, strict=True)), strict=True))


def flatten_heads(activation: Tensor, width: int, owner: object) -> Tensor:
    """Return `activation`, (..., width) or (series, token, head, head width), with a last axis of `width`."""
    flat = activation.flatten(2) if activation.ndim > 3 else activation
    if flat.shape[-1] != width:
        raise DynaprobeError(
            f"{owner} was fitted on {width} features per token, but received shape {tuple(activation.shape)}. "
            "Apply it to all heads of the site and the model that it was fitted on."
        )
    return flat


@contextmanager
def use_random_weights(model: Model, seed: int) -> Iterator[Model]:
    """Yield a model with the architecture of `model`, random weights and no interventions."""
    if model.checkpoint:
        yield load_model(
            model.checkpoint.directory,
            str(model.device),
            name=f"{model.name}, random weights",
            frequency=model.frequency,
            season=model.season,
            random_seed=seed,
        )
        return
    # A user's forecast function refers to the original module, so a copy of the module would never run.
    module, interventions = model.network.module, model.interventions
    originals = [(tensor, tensor.detach().clone()) for tensor in chain(module.parameters(), module.buffers())]
    try:
        with torch.no_grad():
            randomise_weights(module, seed)
        model.interventions = ()
        yield model
    finally:
        model.interventions = interventions
        for tensor, original in originals:
            tensor.data.copy_(original)
