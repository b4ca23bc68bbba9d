"""Local directions: the smallest edit of a layer's state that changes the forecast by a target."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any, Literal

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from dynaprobe.analysis.response.pairs import MatchedPairs
from dynaprobe.core.arrays import Array
from dynaprobe.core.store import open_result, pack_layers, unpack_layers, write_result
from dynaprobe.models.layers import select_evenly_spaced_layers, select_last_layers
from dynaprobe.models.model import Model

CPU_SOLVE_VALUES = 1 << 17


def solve_local_directions(jacobian: Tensor, targets: Array, damping: float | Array) -> Array:
    """Return v = Jᵀ(JJᵀ + λI)⁻¹r, shape (target, series, state), solved in float64.

    Args:
        jacobian: J, shape (series, horizon, state).
        targets: The desired forecast changes r, shape (target, series, horizon).
        damping: λ divided by the mean of diag(JJᵀ), for all targets or for each.
    """
    dampings, r = np.broadcast_to(damping, len(targets)), np.asarray(targets, np.float64).transpose(1, 2, 0)
    # On several threads, the idle workers of NumPy and of torch would compete for the processors.
    if jacobian.device.type != "cpu" or torch.get_num_threads() > 1:
        j = jacobian.to(torch.float64, memory_format=torch.contiguous_format)
        return (
            _solve_damped(torch, j, torch.tensor(r, device=j.device), dampings)
            .transpose(0, 1)
            .float()
            .cpu()
            .numpy()
        )
    # NumPy computes only one triangle of JJᵀ, and the float64 copy of a small batch stays in the cache.
    values, batch_size = jacobian.numpy(), max(1, CPU_SOLVE_VALUES // jacobian[0].numel())
    directions = np.empty((len(targets), len(values), values.shape[2]), np.float32)
    for start in range(0, len(values), batch_size):
        rows = slice(start, start + batch_size)
        batch = values[rows].astype(np.float64, order="C")
        directions[:, rows] = _solve_damped(np, batch, r[rows], dampings).swapaxes(0, 1)
    return directions


def _solve_damped(library: ModuleType, j: Any, r: Any, dampings: Array) -> Any:
    """Return v, (series, target, state), for float64 arrays of `library`. `r` is (series, horizon, target)."""
    gram, horizon = j @ j.mT, j.shape[1]
    # A state that the forecast does not depend on has J = 0, and then v = 0.
    mean_diagonal = (library.einsum("nii->n", gram) / horizon).clip(1e-100)[:, None, None]
    identity, solved = library.eye(horizon, dtype=j.dtype, device=j.device), library.empty_like(r)
    for value in set(dampings.tolist()):
        indices = np.flatnonzero(dampings == value).tolist()
        solved[..., indices] = library.linalg.solve(gram + value * mean_diagonal * identity, r[..., indices])
    return solved.mT @ j


def compute_states_and_directions(
    model: Model, context: Array, targets: Array, layers: Sequence[str], damping: float | Array
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Return, by layer, the states (series, state) and the local directions (target, series, state).

    `context` has shape (series, time). `targets` and `damping` are those of `solve_local_directions`.
    """
    horizon = targets.shape[-1]
    sizes = model.get_state_sizes(model.validate_context(context, horizon), horizon)
    states = {layer: np.empty((len(context), sizes[layer]), np.float32) for layer in layers}
    directions = {layer: np.empty((len(targets), *states[layer].shape), np.float32) for layer in layers}
    for run in model.runs(context, horizon, layers):
        for layer in layers:
            states[layer][run.rows] = run.get_state(layer)
        for rows, jacobians in run.iterate_jacobians(layers):
            for layer, jacobian in jacobians.items():
                directions[layer][:, rows] = solve_local_directions(jacobian, targets[:, rows], damping)
    return states, directions


def invert_discovery(
    model: Model,
    dataset: xr.Dataset,
    rows: slice = slice(None),
    *,
    damping: float,
    readout_layers: int | Literal["all"] | None = None,
    profile_layers: int | Literal["all"] = "all",
) -> xr.Dataset:
    """Return the states and local directions of `rows` of the discovery split, by layer.

    Args:
        model: The model to invert.
        dataset: Matched pairs with a "discovery" split.
        rows: The rows of that split to process.
        damping: See `solve_local_directions`.
        readout_layers: The number of final layers to invert. It takes precedence over `profile_layers`.
        profile_layers: The number of evenly spaced layers to invert.
    """
    layers = (
        select_last_layers(model.layers, readout_layers)
        if readout_layers
        else select_evenly_spaced_layers(model.layers, profile_layers)
    )
    pairs = MatchedPairs.from_split(dataset, "discovery", rows)
    states, directions = compute_states_and_directions(model, pairs.context, pairs.reference, layers, damping)
    return (
        pack_layers("state", "state of series A at", ("series",), states)
        .assign(pack_layers("direction", "local direction at", ("parameter", "series"), directions))
        .assign_coords(pairs.parameters)
    )


class Discovery:
    """Concatenates the results of `invert_discovery`, and reads one layer and parameter at a time."""

    def __init__(self, chunks: Sequence[xr.Dataset]) -> None:
        self._states = [unpack_layers(chunk, "state") for chunk in chunks]
        self._directions = [unpack_layers(chunk, "direction") for chunk in chunks]
        self.layers = list(self._states[0])

    def read_states(self, layer: str) -> Array:
        """Return the states at `layer`, shape (series, state)."""
        return np.concatenate([chunk[layer].values for chunk in self._states])

    def read_directions(self, layer: str, parameter: int) -> Array:
        """Return the local directions at `layer` for the parameter with this index, shape (series, state)."""
        return np.concatenate([chunk[layer][parameter].values for chunk in self._directions])


@contextmanager
def open_temporary_discovery(
    model: Model,
    dataset: xr.Dataset,
    *,
    chunk: int,
    max_rows: int | None = None,
    damping: float,
    readout_layers: int | Literal["all"] | None = None,
    profile_layers: int | Literal["all"] = "all",
) -> Iterator[Discovery]:
    """Run `invert_discovery` on `chunk` rows at a time, and hold the results in temporary files.

    `max_rows` limits the number of rows. The other arguments are those of `invert_discovery`.
    """
    row_count = len(np.flatnonzero(dataset["split"].values == "discovery")[:max_rows])
    with TemporaryDirectory(prefix="dynaprobe-") as directory, ExitStack() as files:
        chunks = []
        for start in range(0, row_count, chunk):
            rows, path = slice(start, min(start + chunk, row_count)), Path(directory, f"{start}.nc")
            inverted = invert_discovery(
                model,
                dataset,
                rows,
                damping=damping,
                readout_layers=readout_layers,
                profile_layers=profile_layers,
            )
            write_result(inverted, path)
            chunks.append(files.enter_context(open_result(path)))
        yield Discovery(chunks)
