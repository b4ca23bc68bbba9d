"""A deployed edit: a ridge readout from a layer's state to an edit of that state."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
import xarray as xr
from numpy.typing import ArrayLike

from dynaprobe.analysis.response.pairs import MatchedPairs
from dynaprobe.analysis.steering.edits import StateEdit
from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.store import PathLike, open_result, write_result
from dynaprobe.models.model import Model
from dynaprobe.stats.ridge import LinearMap, RidgePath

# Finer than the probes' grid: near the minimum error, a factor of 10 changes the gain by more than its interval.
READOUT_PENALTIES = tuple(10.0 ** (quarter / 4) for quarter in range(-32, 17))


@dataclass(frozen=True, repr=False)
class DeployedEdit:
    """A hidden-state edit that makes a forecast respond as if `parameter` had increased by `step`.

    The edit is computed from the state alone. It is valid only for the weights, edited positions, context and horizon
    that it was fitted with.

    Attributes:
        layer: The name of the edited layer.
        basis: An orthonormal basis of the subspace of edits, shape (state, rank).
        readout: The ridge regression from the state to coordinates in `basis`.
        penalty: The ridge penalty of `readout`.
        model: The name of the model.
        revision: The revision or digest of the model's weights.
        parameter: The code of the parameter, or "change" for a user's pairs.
        step: The increase of the parameter, or NaN for a user's pairs.
        context: The context length in steps.
        horizon: The horizon in steps.
    """

    layer: str
    basis: Array
    readout: LinearMap
    penalty: float
    model: str = ""
    revision: str = ""
    parameter: str = ""
    step: float = np.nan
    context: int = 0
    horizon: int = 0

    def __repr__(self) -> str:
        return (
            f"DeployedEdit(model={self.model!r}, parameter={self.parameter!r}, step={self.step:.4g}, "
            f"layer={self.layer!r}, rank={self.rank}, context={self.context}, horizon={self.horizon})"
        )

    @property
    def rank(self) -> int:
        """The dimension of the subspace of edits."""
        return self.basis.shape[1]

    def directions(self, states: Array) -> Array:
        """Return the edit of each of `states`. Both have shape (series, state)."""
        return self.readout(states).astype(np.float32) @ self.basis.T

    def bind_states(self, states: Array) -> StateEdit:
        """Return the edit of `states`, (series, state), in the form that `compute_forecast_changes` takes."""
        return self.layer, lambda rows: self.directions(states[rows])

    def with_metadata(self, model: Model, pairs: MatchedPairs, parameter: int) -> Self:
        """Return a copy that records the model, the lengths, and the parameter of `pairs` with this index."""
        parameter_pairs = pairs.dataset.isel(parameter=parameter)
        return replace(
            self,
            model=model.name,
            revision=model.revision,
            parameter=parameter_pairs["parameter"].item(),
            step=parameter_pairs["delta"].item(),
            context=pairs.context.shape[1],
            horizon=pairs.horizon,
        )

    def apply(self, model: Model, x: ArrayLike, strength: float = 1.0) -> Array:
        """Return the edited forecast, shape (series, horizon).

        Args:
            model: The model that the edit was fitted on, with unchanged weights.
            x: The contexts, shape (series, context).
            strength: The factor on the edit. 1 corresponds to `step`, and 0 gives the unedited forecast.

        Raises:
            DynaprobeError: If the context length, the weights or the edited positions differ from those of the fit.
        """
        x = model.validate_context(x, self.horizon)
        if x.shape[1] != self.context:
            raise DynaprobeError(
                f"This edit was fitted on a context of {self.context} steps, but x has {x.shape[1]}. "
                f"Pass windows of {self.context} steps."
            )
        if not model.matches_revision(self.revision) or model.get_state_sizes(x, self.horizon).get(
            self.layer
        ) != len(self.basis):
            raise DynaprobeError(
                f"This edit was fitted on {self.model} (revision {self.revision}), with a state of {len(self.basis)} "
                f"at {self.layer}. {model.name} has other weights or edited positions. Fit an edit for it."
            )
        runs = model.runs(x, self.horizon, [self.layer])
        return np.concatenate(
            [
                run.forecast_with_edit({self.layer: strength * self.directions(run.get_state(self.layer))})
                for run in runs
            ]
        )

    def save(self, path: PathLike) -> None:
        """Write the edit to a netCDF file at `path`."""
        variables = {
            "basis": (
                ("state", "rank"),
                self.basis,
                {"long_name": "orthonormal basis of the shared subspace"},
            ),
            "weights": (
                ("state", "rank"),
                self.readout.weights,
                {"long_name": "readout from state to coordinates"},
            ),
            "intercept": ("rank", self.readout.intercept, {"long_name": "intercept of the readout"}),
        }
        write_result(
            xr.Dataset(variables, attrs={name: getattr(self, name) for name in _STORED_ATTRIBUTES}), path
        )

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read an edit that `save` wrote to `path`."""
        with open_result(path) as stored:
            if not {"basis", "weights", "intercept"} <= stored.keys():
                raise DynaprobeError(f"{path} is not a deployed edit. Make one with DeployedEdit.save.")
            readout = LinearMap(stored["weights"].values, stored["intercept"].values)
            description = {name: np.asarray(stored.attrs[name]).item() for name in _STORED_ATTRIBUTES}
            return cls(basis=stored["basis"].values, readout=readout, **description)


_STORED_ATTRIBUTES = ("layer", "penalty", "model", "revision", "parameter", "step", "context", "horizon")


def compute_basis_responses[Key: Hashable](
    model: Model, pairs: MatchedPairs, bases: Mapping[Key, tuple[str, Array]]
) -> tuple[dict[str, Array], dict[Key, Array]]:
    """Return the states by layer, and the linear response J·Q, (series, horizon, rank), of each (layer, Q)."""
    layers = list(dict.fromkeys(layer for layer, _ in bases.values()))
    on_device = {key: torch.tensor(basis, device=model.device) for key, (_, basis) in bases.items()}
    states: dict[str, list[Array]] = {layer: [] for layer in layers}
    responses = {
        key: np.empty((*pairs.reference.shape[1:], q.shape[1]), np.float32) for key, q in on_device.items()
    }
    for run in model.runs(pairs.context, pairs.horizon, layers):
        for layer in layers:
            states[layer].append(run.get_state(layer).copy())
        for rows, jacobians in run.iterate_jacobians(layers):
            for key, (layer, _) in bases.items():
                responses[key][rows] = (jacobians[layer] @ on_device[key]).cpu().numpy()
    return {layer: np.concatenate(batches) for layer, batches in states.items()}, responses


@dataclass(frozen=True)
class PenaltySelectionData:
    """The selection split: its pairs, a parameter index, the states (series, state) and J·Q (series, horizon, rank)."""

    pairs: MatchedPairs
    parameter: int
    states: Array
    responses: Array


def fit_edits(
    layer: str,
    path: RidgePath,
    directions: Array,
    basis: Array,
    ranks: Sequence[int],
    selection: PenaltySelectionData,
) -> list[DeployedEdit]:
    """Fit one edit per rank, each at the penalty whose linear response J·d is closest to the reference response.

    The regression error is unsuitable for this, because directions that barely change the forecast dominate it.

    Args:
        layer: The name of the edited layer.
        path: The ridge path of the discovery states.
        directions: The local directions of the discovery split, shape (series, state).
        basis: Their leading singular vectors, shape (state, rank).
        ranks: The ranks to fit. They are capped at the rank of `basis`.
        selection: The data on which the penalty is selected.
    """
    coordinates = directions @ basis
    predicted = (
        path.predict(selection.states, coordinates, READOUT_PENALTIES).astype(np.float32).transpose(1, 2, 0)
    )
    edits = []
    for rank in sorted({min(rank, basis.shape[1]) for rank in ranks}):
        changes = (selection.responses[..., :rank] @ predicted[:, :rank]).transpose(2, 0, 1)
        penalty = READOUT_PENALTIES[
            int(selection.pairs.compute_squared_error(changes, selection.parameter).argmin())
        ]
        edits.append(DeployedEdit(layer, basis[:, :rank], path.fit(coordinates[:, :rank], penalty), penalty))
    return edits
