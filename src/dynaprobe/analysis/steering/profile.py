"""The layer profile: the gain of the local directions at each layer, and the rank that they need."""

from functools import partial

import numpy as np
import xarray as xr

from dynaprobe.analysis.response.pair_scores import build_gain_reason, compute_measure_draws
from dynaprobe.analysis.response.pairs import MatchedPairs
from dynaprobe.analysis.steering.edits import StateEdit, compute_forecast_changes, compute_layer_depths
from dynaprobe.analysis.steering.inversion import Discovery, compute_states_and_directions
from dynaprobe.analysis.steering.null_profile import list_profile_ranks
from dynaprobe.analysis.steering.subspace import (
    compute_leading_vectors,
    find_sufficient_rank,
    project_directions,
)
from dynaprobe.core.arrays import Array
from dynaprobe.models.model import Model
from dynaprobe.stats.intervals import (
    attach_long_name,
    build_reason_variable,
    merge_variables,
    summarize_draws,
)

SMALL_EDIT_STRENGTH = 0.1
MIN_LOCAL_GAIN = 0.5


def profile_layers(
    model: Model,
    dataset: xr.Dataset,
    discovery: Discovery,
    *,
    profile_evaluation: int,
    damping: float,
    alpha: float,
    draws: int,
    seed: int,
) -> xr.Dataset:
    """Return the local gain and k90 by parameter and layer, and the projected gain by rank too.

    The first `profile_evaluation` pairs of the evaluation split are scored. The other arguments are those of
    `deploy_edits`.
    """
    pairs, layers = (
        MatchedPairs.from_split(dataset, "evaluation", slice(profile_evaluation)),
        discovery.layers,
    )
    states, local = compute_states_and_directions(model, pairs.context, pairs.reference, layers, damping)
    max_rank = len(discovery.read_states(layers[-1]))
    ranks = list_profile_ranks(max_rank)

    def project_rows(v: Array, basis: Array, rows: slice) -> Array:
        return project_directions(v[rows], basis)

    # Along the first axis: the local direction, a small step along it, and then each rank.
    changes = np.full((2 + len(ranks), len(layers), *pairs.reference.shape), np.nan)
    for index, layer in enumerate(layers):
        edits: dict[tuple[int, int], StateEdit] = {}
        for p, v in enumerate(local[layer]):
            basis = compute_leading_vectors(discovery.read_directions(layer, p), max_rank)
            edits[0, p], edits[1, p] = (
                (layer, v.__getitem__),
                (layer, (SMALL_EDIT_STRENGTH / alpha * v).__getitem__),
            )
            for k, rank in enumerate(ranks[: 1 + np.searchsorted(ranks, basis.shape[1])]):
                edits[2 + k, p] = layer, partial(project_rows, v, basis[:, :rank])
        for (kind, p), change in compute_forecast_changes(model, pairs, edits, alpha).items():
            changes[kind, index, p] = change
    changes[1] *= alpha / SMALL_EDIT_STRENGTH

    labeled = xr.DataArray(changes, {"layer": layers}, ("rank", "layer", "parameter", "series", "horizon"))
    measures = compute_measure_draws(labeled, pairs, pairs.draw_weights(draws=draws, seed=seed))
    by_rank = measures.isel(rank=slice(2, None)).assign_coords(rank=ranks)
    result = merge_variables(
        summarize_draws("local_gain", measures["gain"][0], "pooled gain of the local direction"),
        summarize_draws(
            "small_edit_gain",
            measures["gain"][1],
            f"pooled gain of the local direction at α = {SMALL_EDIT_STRENGTH}",
        ),
        summarize_draws(
            "local_raw_gain", measures["raw_gain"][0], "uncentred pooled gain of the local direction"
        ),
        summarize_draws("projected_gain", by_rank["gain"], "pooled gain of the projected direction"),
        summarize_draws("projected_error", by_rank["error"], "relative error of the projected direction"),
        build_gain_reason(pairs),
    )
    result = merge_variables(result, _compute_k90(result)).assign_coords(
        depth=compute_layer_depths(model, layers),
        state_size=(
            "layer",
            [states[layer].shape[1] for layer in layers],
            {"long_name": "size of the edited state"},
        ),
    )
    return result.transpose("parameter", "layer", "rank")


def _compute_k90(gains: xr.Dataset) -> xr.Dataset:
    local = gains["local_gain"]
    projected = gains["projected_gain"].transpose(*local.dims, "rank")
    k90, is_lower_bound = find_sufficient_rank(gains["rank"].values, projected.values, local.values)
    is_valid = local >= MIN_LOCAL_GAIN
    reasons = gains["gain_reason"].where(
        local.isnull(), f"the local gain at this layer is under {MIN_LOCAL_GAIN}"
    )
    return merge_variables(
        {
            "k90": attach_long_name(
                local.copy(data=k90).where(is_valid), "smallest rank that keeps 90% of the local gain"
            ),
            "k90_is_lower_bound": attach_long_name(
                local.copy(data=is_lower_bound) & is_valid, "whether no rank that was tried keeps 90%"
            ),
        },
        build_reason_variable("k90", xr.where(is_valid, "", reasons)),
    )
