"""Fits edits on the discovery split, selects one per parameter, and scores it on the evaluation split."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import xarray as xr

from dynaprobe.analysis.response.pairs import MatchedPairs
from dynaprobe.analysis.steering.edit_scores import EDIT_KINDS, score_edits
from dynaprobe.analysis.steering.edits import StateEdit, compute_forecast_changes
from dynaprobe.analysis.steering.inversion import Discovery, compute_states_and_directions
from dynaprobe.analysis.steering.readout import (
    READOUT_PENALTIES,
    DeployedEdit,
    PenaltySelectionData,
    compute_basis_responses,
    fit_edits,
)
from dynaprobe.analysis.steering.subspace import (
    compute_fixed_directions,
    compute_leading_vectors,
    project_directions,
)
from dynaprobe.core.arrays import Array
from dynaprobe.models.model import Model
from dynaprobe.stats.moments import divide_or_nan
from dynaprobe.stats.ridge import LinearMap, RidgePath


@dataclass(frozen=True)
class OutputOnlyBaseline:
    """A ridge regression from a layer's state to the response, in standard deviations of the context."""

    error: float
    layer: str
    readout: LinearMap


@dataclass(frozen=True)
class LayerFit:
    """One layer's best edit with its error on the selection split, and the output-only baseline of that layer."""

    error: float
    edit: DeployedEdit
    baseline: OutputOnlyBaseline


def deploy_edits(
    model: Model,
    dataset: xr.Dataset,
    discovery: Discovery,
    conditional: xr.Dataset | None,
    *,
    ranks: Sequence[int],
    damping: float,
    alpha: float,
    draws: int,
    seed: int,
) -> tuple[xr.Dataset, list[DeployedEdit]]:
    """Return the evaluation scores of every kind of change in EDIT_KINDS, and each parameter's edit.

    Args:
        model: The model to edit.
        dataset: Matched pairs with the splits "discovery", "selection" and "evaluation".
        discovery: The states and local directions of the discovery split, at the candidate layers.
        conditional: The result of `pair_reference` for the evaluation split, or None for a user's pairs.
        ranks: The candidate ranks.
        damping: See `solve_local_directions`.
        alpha: The factor by which an edit is scaled, and its effect is divided.
        draws: The number of bootstrap samples.
        seed: The seed of the bootstrap.
    """
    selected, baselines = select_edits(model, dataset, discovery, ranks, alpha)
    pairs = MatchedPairs.from_split(dataset, "evaluation")
    layers = sorted({edit.layer for edit in selected} | {baseline.layer for baseline in baselines})
    states, local = compute_states_and_directions(model, pairs.context, pairs.reference, layers, damping)
    forecast = model.forecast(pairs.context, pairs.horizon)

    edits: dict[tuple[str, int], StateEdit] = {}
    changes: dict[tuple[str, int], Array] = {}
    edit_sizes = []
    for p, (edit, baseline) in enumerate(zip(selected, baselines, strict=True)):
        h, v = states[edit.layer], local[edit.layer][p]
        directions_by_kind = {
            "local": v,
            "projected": project_directions(v, edit.basis),
            "deployed": edit.directions(h),
            "fixed": compute_fixed_directions(v),
        }
        edits |= {
            (kind, p): (edit.layer, directions.__getitem__) for kind, directions in directions_by_kind.items()
        }
        changes["matched", p] = model.forecast(pairs.read_context_b(p), pairs.horizon) - forecast
        changes["output_only", p] = baseline.readout(states[baseline.layer]) * pairs.deviation
        changes["reference", p] = (
            np.full_like(forecast, np.nan)
            if conditional is None
            else conditional["oracle_change"].values[0, p, 0]
        )
        edit_sizes.append(
            alpha
            * np.median(
                divide_or_nan(
                    *(np.linalg.norm(vectors, axis=1) for vectors in (directions_by_kind["deployed"], h))
                )
            )
        )
    changes |= compute_forecast_changes(model, pairs, edits, alpha)

    stacked = np.array([[changes[kind, p] for p in range(len(selected))] for kind in EDIT_KINDS])
    result = score_edits(stacked, pairs, pairs.draw_weights(draws=draws, seed=seed))
    descriptions = {
        "chosen_layer": ([edit.layer for edit in selected], "layer of the deployed edit"),
        "chosen_rank": ([edit.rank for edit in selected], "rank of the deployed edit"),
        "penalty": ([edit.penalty for edit in selected], "penalty of the deployed edit's readout"),
        "output_only_layer": (
            [baseline.layer for baseline in baselines],
            "layer of the output-only baseline",
        ),
        "edit_size": (edit_sizes, "median norm of the deployed edit over that of the state"),
    }
    result = result.assign(
        {
            name: ("parameter", values, {"long_name": long_name})
            for name, (values, long_name) in descriptions.items()
        }
    )
    result["forecast"] = ("series", "horizon"), forecast, {"long_name": "unedited forecast of series A"}
    return result, [edit.with_metadata(model, pairs, p) for p, edit in enumerate(selected)]


def select_edits(
    model: Model, dataset: xr.Dataset, discovery: Discovery, ranks: Sequence[int], alpha: float
) -> tuple[list[DeployedEdit], list[OutputOnlyBaseline]]:
    """Return, per parameter, the edit and the output-only baseline with the lowest error on the selection split."""
    by_parameter = select_layer_edits(model, dataset, discovery, ranks, alpha)
    return (
        [min(fits, key=lambda fit: fit.error).edit for fits in by_parameter],
        [min((fit.baseline for fit in fits), key=lambda baseline: baseline.error) for fits in by_parameter],
    )


def select_layer_edits(
    model: Model, dataset: xr.Dataset, discovery: Discovery, ranks: Sequence[int], alpha: float
) -> list[list[LayerFit]]:
    """Return, by parameter and then by layer, the edit whose rank has the lowest error on the selection split."""
    discovery_count = len(discovery.read_states(discovery.layers[-1]))
    discovery_pairs, selection = (
        MatchedPairs.from_split(dataset, "discovery", slice(discovery_count)),
        MatchedPairs.from_split(dataset, "selection"),
    )
    parameters = range(len(selection.reference))
    bases = {
        (layer, p): (layer, compute_leading_vectors(discovery.read_directions(layer, p), max(ranks)))
        for layer in discovery.layers
        for p in parameters
    }
    states, responses = compute_basis_responses(model, selection, bases)
    candidates: dict[tuple[int, str, int], DeployedEdit] = {}
    baselines: list[list[OutputOnlyBaseline]] = [[] for _ in parameters]
    for layer in discovery.layers:
        path = RidgePath(discovery.read_states(layer))
        for p in parameters:
            selection_data = PenaltySelectionData(selection, p, states[layer], responses.pop((layer, p)))
            fitted = fit_edits(
                layer, path, discovery.read_directions(layer, p), bases[layer, p][1], ranks, selection_data
            )
            candidates |= {(p, layer, edit.rank): edit for edit in fitted}

            target = discovery_pairs.reference[p] / discovery_pairs.deviation
            errors = selection.compute_squared_error(
                path.predict(states[layer], target, READOUT_PENALTIES) * selection.deviation, p
            )
            baselines[p].append(
                OutputOnlyBaseline(errors.min(), layer, path.fit(target, READOUT_PENALTIES[errors.argmin()]))
            )

    changes = compute_forecast_changes(
        model,
        selection,
        {key: edit.bind_states(states[edit.layer]) for key, edit in candidates.items()},
        alpha,
    )
    error = {key: float(selection.compute_squared_error(change, key[0])) for key, change in changes.items()}

    def select_rank(p: int, baseline: OutputOnlyBaseline) -> LayerFit:
        best_key = min((key for key in error if key[:2] == (p, baseline.layer)), key=error.__getitem__)
        return LayerFit(error[best_key], candidates[best_key], baseline)

    return [[select_rank(p, baseline) for baseline in baselines[p]] for p in parameters]
