"""Compares the deployed edit with the output-only baseline at each depth, with both fitted at the same layer."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from dynaprobe.analysis.response.gains import MEASURE_NAMES
from dynaprobe.analysis.response.pair_scores import build_gain_reason, compute_measure_draws
from dynaprobe.analysis.response.pairs import MatchedPairs
from dynaprobe.analysis.steering.deployment import select_layer_edits
from dynaprobe.analysis.steering.edit_scores import EDIT_COMPARISONS, compare_with_output_only
from dynaprobe.analysis.steering.edits import compute_forecast_changes, compute_layer_depths
from dynaprobe.analysis.steering.inversion import Discovery
from dynaprobe.models.model import Model
from dynaprobe.stats.intervals import merge_variables, summarize_draws

CHANGE_DESCRIPTIONS = {"deployed": "the deployed edit", "output_only": "the output-only baseline"}


def compare_depths(
    model: Model,
    dataset: xr.Dataset,
    discovery: Discovery,
    *,
    ranks: Sequence[int],
    alpha: float,
    draws: int,
    seed: int,
) -> xr.Dataset:
    """Return the gain and error of the deployed edit and of the output-only baseline, by (parameter, layer).

    `deployed_above_output_only` and `error_below_output_only` are their paired differences. The arguments are those
    of `deploy_edits`.
    """
    pairs, layers = MatchedPairs.from_split(dataset, "evaluation"), discovery.layers
    fits = {
        (index, p): fit
        for p, layer_fits in enumerate(select_layer_edits(model, dataset, discovery, ranks, alpha))
        for index, fit in enumerate(layer_fits)
    }
    states = model.states(pairs.context, pairs.horizon, layers)
    edits = {key: fit.edit.bind_states(states[fit.edit.layer]) for key, fit in fits.items()}
    changes = np.empty((len(CHANGE_DESCRIPTIONS), len(layers), *pairs.reference.shape))
    for (index, p), change in compute_forecast_changes(model, pairs, edits, alpha).items():
        baseline = fits[index, p].baseline
        changes[:, index, p] = change, baseline.readout(states[baseline.layer]) * pairs.deviation

    labeled = xr.DataArray(changes, {"layer": layers}, ("kind", "layer", "parameter", "series", "horizon"))
    measures = compute_measure_draws(labeled, pairs, pairs.draw_weights(draws=draws, seed=seed))
    result = merge_variables(
        *(
            summarize_draws(f"{kind}_{name}", measures[name][index], f"{MEASURE_NAMES[name]}: {description}")
            for index, (kind, description) in enumerate(CHANGE_DESCRIPTIONS.items())
            for name in ("gain", "error")
        ),
        *(
            summarize_draws(name, values, EDIT_COMPARISONS[name])
            for name, values in compare_with_output_only(measures.isel(kind=0), measures.isel(kind=1)).items()
        ),
        build_gain_reason(pairs),
    )
    return result.assign_coords(depth=compute_layer_depths(model, layers)).transpose("parameter", "layer")
