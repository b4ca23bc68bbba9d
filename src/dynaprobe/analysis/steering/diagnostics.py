"""Controls and diagnostics of each parameter's deployed edit, at its selected layer and rank."""

import numpy as np
import torch
import xarray as xr

from dynaprobe.analysis.response.gains import compute_inner_product
from dynaprobe.analysis.response.pair_scores import score_changes
from dynaprobe.analysis.response.pairs import MatchedPairs
from dynaprobe.analysis.steering.edit_scores import INDUCED_CHANGE_MEASURES
from dynaprobe.analysis.steering.edits import StateEdit, compute_forecast_changes
from dynaprobe.analysis.steering.inversion import (
    Discovery,
    compute_states_and_directions,
    solve_local_directions,
)
from dynaprobe.analysis.steering.readout import (
    DeployedEdit,
    PenaltySelectionData,
    compute_basis_responses,
    fit_edits,
)
from dynaprobe.analysis.steering.subspace import compute_leading_vectors
from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.models.model import Model
from dynaprobe.stats.intervals import merge_variables, summarize_draws
from dynaprobe.stats.moments import divide_or_nan
from dynaprobe.stats.ridge import RidgePath
from dynaprobe.stats.weighted import compute_weighted_mean

# Refits of the edit: with other dampings, with references shuffled across series, or on a fraction of discovery.
DAMPING_FACTORS = {"damping_tenth": 0.1, "damping_tenfold": 10.0, "shuffled": 1.0}
DISCOVERY_FRACTIONS = {"discovery_eighth": 1 / 8, "discovery_quarter": 1 / 4, "discovery_half": 1 / 2}
DIAGNOSTIC_KINDS = (*DAMPING_FACTORS, *DISCOVERY_FRACTIONS, "steering", "induced")
# Float32 Jacobians resolve no singular value below a millionth of the largest.
ROW_SPACE_DAMPING = 1e-12


def diagnose_edits(
    model: Model,
    dataset: xr.Dataset,
    discovery: Discovery,
    deployed: xr.Dataset,
    *,
    damping: float,
    alpha: float,
    draws: int,
    seed: int,
) -> xr.Dataset:
    """Return the evaluation scores of each kind in DIAGNOSTIC_KINDS, and the measures in INDUCED_CHANGE_MEASURES.

    `deployed` holds the scores that `deploy_edits` returned. The other arguments are those of `deploy_edits`.
    """
    discovery_pairs, pairs = (
        MatchedPairs.from_split(dataset, "discovery"),
        MatchedPairs.from_split(dataset, "evaluation"),
    )
    layers = deployed["chosen_layer"].values
    edits: dict[tuple[str, int], StateEdit] = {}
    comparisons = np.empty((len(INDUCED_CHANGE_MEASURES), *pairs.reference.shape[:2]))
    for layer in map(str, np.unique(layers)):
        ranks = {int(p): int(deployed["chosen_rank"][p]) for p in np.flatnonzero(layers == layer)}
        h = model.states(pairs.context, pairs.horizon, [layer])[layer]
        edits |= {
            key: edit.bind_states(h)
            for key, edit in _refit_edits(model, dataset, discovery, layer, ranks, damping, seed).items()
        }
        induced = np.array([_compute_state_b(model, pairs, layer, p) - h for p in ranks])
        comparisons[:, list(ranks)] = _compare_induced_change(
            model, pairs, layer, induced, pairs.reference[list(ranks)], damping
        )
        for p, change in zip(ranks, induced, strict=True):
            steering = np.median(
                _compute_state_b(model, discovery_pairs, layer, p) - discovery.read_states(layer), axis=0
            )
            edits["steering", p] = layer, np.broadcast_to(steering, h.shape).__getitem__
            edits["induced", p] = layer, change.__getitem__

    changes = compute_forecast_changes(model, pairs, edits, alpha)
    stacked = np.array([[changes[kind, p] for p in range(len(layers))] for kind in DIAGNOSTIC_KINDS])
    weights = pairs.draw_weights(draws=draws, seed=seed)
    labeled = xr.DataArray(
        stacked, {"kind": list(DIAGNOSTIC_KINDS)}, ("kind", "parameter", "series", "horizon")
    )
    cosine, log_ratio, fraction = compute_weighted_mean(comparisons, weights)
    return merge_variables(
        score_changes(labeled, pairs, weights)[0],
        *(
            summarize_draws(name, xr.DataArray(values, dims=("parameter", "draw")), long_name)
            for (name, long_name), values in zip(
                INDUCED_CHANGE_MEASURES.items(), (cosine, np.exp(log_ratio), fraction), strict=True
            )
        ),
    )


def _compute_state_b(model: Model, pairs: MatchedPairs, layer: str, parameter: int) -> Array:
    return model.states(pairs.read_context_b(parameter), pairs.horizon, [layer])[layer]


def _refit_edits(
    model: Model,
    dataset: xr.Dataset,
    discovery: Discovery,
    layer: str,
    ranks: dict[int, int],
    damping: float,
    seed: int,
) -> dict[tuple[str, int], DeployedEdit]:
    """Return each kind of refit for the parameters in `ranks`. Penalties are selected on the true references."""
    discovery_pairs, selection = (
        MatchedPairs.from_split(dataset, "discovery"),
        MatchedPairs.from_split(dataset, "selection"),
    )
    row_count = len(discovery_pairs.context)
    shuffled = discovery_pairs.reference[
        :, create_random_stream(seed, "shuffled references").permutation(row_count)
    ]
    keys = [(kind, p) for kind in DAMPING_FACTORS for p in ranks]
    targets = np.array(
        [(shuffled if kind == "shuffled" else discovery_pairs.reference)[p] for kind, p in keys]
    )
    dampings = damping * np.array([DAMPING_FACTORS[kind] for kind, _ in keys])
    inverted = compute_states_and_directions(model, discovery_pairs.context, targets, [layer], dampings)[1][
        layer
    ]
    directions = dict(zip(keys, inverted, strict=True))
    for p in ranks:
        local_directions = discovery.read_directions(layer, p)
        directions |= {
            (kind, p): local_directions[: max(2, int(fraction * row_count))]
            for kind, fraction in DISCOVERY_FRACTIONS.items()
        }

    bases = {key: (layer, compute_leading_vectors(v, ranks[key[1]])) for key, v in directions.items()}
    states, responses = compute_basis_responses(model, selection, bases)
    refits = {}
    for size in {len(v) for v in directions.values()}:
        path = RidgePath(discovery.read_states(layer)[:size])
        for (kind, p), v in directions.items():
            if len(v) == size:
                selection_data = PenaltySelectionData(selection, p, states[layer], responses[kind, p])
                (refits[kind, p],) = fit_edits(layer, path, v, bases[kind, p][1], [ranks[p]], selection_data)
    return refits


def _compare_induced_change(
    model: Model, pairs: MatchedPairs, layer: str, induced: Array, reference: Array, damping: float
) -> Array:
    """Compare the induced with the required state change: (measure, parameter, series), with the log norm ratio."""
    required, in_row_space = np.empty_like(induced), np.empty_like(induced)
    for run in model.runs(pairs.context, pairs.horizon, [layer]):
        for rows, jacobians in run.iterate_jacobians([layer]):
            j = jacobians[layer].double()
            linear = torch.einsum("nhs,pns->pnh", j, j.new_tensor(induced[:, rows])).cpu().numpy()
            required[:, rows] = solve_local_directions(j, reference[:, rows], damping)
            in_row_space[:, rows] = solve_local_directions(j, linear, ROW_SPACE_DAMPING)
    energy, required_energy = (
        compute_inner_product(induced, induced),
        compute_inner_product(required, required),
    )
    with np.errstate(divide="ignore"):
        log_ratio = np.log(divide_or_nan(energy, required_energy)) / 2
    cosine = divide_or_nan(compute_inner_product(induced, required), np.sqrt(energy * required_energy))
    return np.array([cosine, log_ratio, divide_or_nan(compute_inner_product(induced, in_row_space), energy)])
