"""The model-free null of the layer profile: the rank that the reference responses themselves need."""

import numpy as np
import xarray as xr

from dynaprobe.analysis.response.pair_scores import build_gain_reason, compute_measure_draws
from dynaprobe.analysis.response.pairs import MatchedPairs
from dynaprobe.analysis.steering.subspace import (
    compute_leading_vectors,
    find_sufficient_rank,
    project_directions,
)
from dynaprobe.core.arrays import Array
from dynaprobe.stats.intervals import (
    attach_long_name,
    build_reason_variable,
    merge_variables,
    summarize_draws,
)


def list_profile_ranks(max_rank: int) -> Array:
    """Return the powers of two below `max_rank`, and `max_rank`."""
    return np.unique(np.minimum(2 ** np.arange(max_rank.bit_length() + 1), max_rank))


def profile_references(
    dataset: xr.Dataset, *, profile_discovery: int, profile_evaluation: int, draws: int, seed: int
) -> xr.Dataset:
    """Return `null_gain` (parameter, rank) and `k90_null` (parameter,).

    They are the projected gain and k90 of `profile_layers` for a model whose state is its forecast, so that each
    local direction is the reference response.

    Args:
        dataset: Matched pairs with the splits "discovery" and "evaluation".
        profile_discovery: The number of discovery pairs whose singular vectors span the subspace.
        profile_evaluation: The number of evaluation pairs that are projected and scored.
        draws: The number of bootstrap samples.
        seed: The seed of the bootstrap.
    """
    discovery = MatchedPairs.from_split(dataset, "discovery", slice(profile_discovery))
    pairs = MatchedPairs.from_split(dataset, "evaluation", slice(profile_evaluation))
    ranks = list_profile_ranks(len(discovery.context))
    changes = np.empty((len(ranks), *pairs.reference.shape))
    for p, responses in enumerate(pairs.reference):
        basis = compute_leading_vectors(discovery.reference[p], len(discovery.context))
        changes[:, p] = [project_directions(responses, basis[:, :rank]) for rank in ranks]
    labeled = xr.DataArray(changes, {"rank": ranks}, ("rank", "parameter", "series", "horizon"))
    gain = compute_measure_draws(labeled, pairs, pairs.draw_weights(draws=draws, seed=seed))["gain"]
    result = summarize_draws("null_gain", gain, "pooled gain of the projected reference response")
    result = result.transpose("parameter", "rank")
    k90, is_lower_bound = find_sufficient_rank(
        ranks, result["null_gain"].values, np.ones(len(pairs.reference))
    )
    is_defined, reasons = pairs.has_centered_response, build_gain_reason(pairs)["gain_reason"]
    return merge_variables(
        result,
        build_reason_variable("null_gain", reasons),
        build_reason_variable("k90_null", reasons),
        {
            "k90_null": attach_long_name(
                xr.DataArray(np.where(is_defined, k90, np.nan), dims="parameter"),
                "smallest rank that keeps 90% of the reference response",
            ),
            "k90_null_is_lower_bound": attach_long_name(
                xr.DataArray(is_lower_bound & is_defined, dims="parameter"),
                "whether no rank that was tried keeps 90%",
            ),
        },
    )
