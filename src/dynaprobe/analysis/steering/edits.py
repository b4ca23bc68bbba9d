"""Measures the effect of hidden-state edits on the forecast of the nonlinear model."""

from collections.abc import Callable, Hashable, Mapping, Sequence

import numpy as np
import xarray as xr

from dynaprobe.analysis.response.pairs import MatchedPairs
from dynaprobe.core.arrays import Array
from dynaprobe.models.model import Model

# A layer, and a function that returns the (series, state) directions of a slice of the series on demand.
type StateEdit = tuple[str, Callable[[slice], Array]]


def compute_forecast_changes[Key: Hashable](
    model: Model, pairs: MatchedPairs, edits: Mapping[Key, StateEdit], alpha: float
) -> dict[Key, Array]:
    """Return q = (F(h + α·d) − F(h)) / α for each edit, shape (series, horizon).

    All edits share one forward pass up to their layer.
    """
    changes = {key: np.empty(pairs.reference.shape[1:]) for key in edits}
    for run in model.runs(pairs.context, pairs.horizon, list({layer for layer, _ in edits.values()})):
        for key, (layer, directions) in edits.items():
            changes[key][run.rows] = (
                run.forecast_with_edit({layer: alpha * directions(run.rows)}) - run.forecast
            ) / alpha
    return changes


def compute_layer_depths(model: Model, layers: Sequence[str]) -> xr.Variable:
    """Return the coordinate `depth` (layer,), which is 1 for the model's last block."""
    depths = [(1 + model.layers.index(layer)) / len(model.layers) for layer in layers]
    return xr.Variable("layer", depths, {"long_name": "share of the blocks up to and including this one"})
