"""Labels the tokens of a site with their kind, their variate and their time span."""

from typing import TYPE_CHECKING

import numpy as np
import torch

from dynaprobe.core.arrays import Array

if TYPE_CHECKING:
    from dynaprobe.models.network import Network

TOKEN_KINDS = ("context", "special", "future")


def build_spans(count: int, length: int, stop: int, stride: int | None = None) -> Array:
    """Return the (token, 2) start and stop of `count` patches of `length` steps, the last of which ends at `stop`."""
    stops = stop - (stride or length) * np.arange(count)[::-1]
    return np.stack([stops - length, stops], 1)


def label_tokens(
    network: "Network",
    layer: str,
    token_count: int,
    context_length: int,
    horizon: int,
    variate_count: int = 1,
) -> dict[str, Array]:
    """Return `token_kind`, `variate`, `time_start` and `time_stop`, each of shape (variate_count · token_count,).

    Times are indices into the context, so the first forecast step is `context_length`. They are NaN for special
    tokens, and where the network does not define spans.
    """
    indices = network.select_time_tokens(layer, torch.arange(token_count).view(1, -1, 1), horizon)
    time_indices = indices.flatten().numpy()
    spans, kinds = np.full((token_count, 2), np.nan), np.full(token_count, "special")
    time_spans = network.compute_token_spans(layer, len(time_indices), context_length, horizon)
    if time_spans is not None:
        spans[time_indices] = time_spans.clip(min=0)
    kinds[time_indices] = np.where(spans[time_indices, 0] >= context_length, "future", "context")
    return {
        "token_kind": np.tile(kinds, variate_count),
        "variate": np.arange(variate_count).repeat(token_count),
        "time_start": np.tile(spans[:, 0], variate_count),
        "time_stop": np.tile(spans[:, 1], variate_count),
    }
