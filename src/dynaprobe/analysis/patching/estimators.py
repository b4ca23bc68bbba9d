"""The numerator of recovery for each cell of one batch: by full patched passes, or from one backward pass."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from dynaprobe.analysis.patching.batches import CPU_PATCHING_VALUES, PairBatch, build_patched_copies
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.batching import split_batches
from dynaprobe.models.precision import enforce_float32


def patch_by_rerunning(batch: PairBatch, axis: int) -> dict[str, Tensor]:
    """Return the exact numerators by site, each of shape (cell,). This supports any site and any intervention."""
    target, numerators = batch.target, {}
    pair_indices = np.arange(batch.rows.start, batch.rows.stop)
    values_per_cell = batch.pair_count * target.values_per_series

    def patch_cells(source: Tensor, cells: range, activation: Tensor) -> Tensor:
        # Up to the patched site, all copies of a pair are equal.
        return build_patched_copies(activation[: batch.pair_count], source, axis, cells)

    for site, source in batch.source_activations.items():
        scores = []
        for group in split_batches(source.shape[axis], values_per_cell, source.device, CPU_PATCHING_VALUES):
            cells = range(group.start, group.stop)
            transforms = {site: partial(patch_cells, source, cells)}
            scores.append(batch.score_outputs(target.run_pass(np.tile(pair_indices, len(cells)), transforms)))
        numerators[site] = torch.cat(scores)
    return numerators


def patch_by_gradient(batch: PairBatch, axis: int) -> dict[str, Tensor]:
    """Return the first-order numerators by site: the gradient at the target, times (source − target)."""
    offsets: dict[str, Tensor] = {}
    differences: dict[str, Tensor] = {}

    def add_zero_offset(site: str, activation: Tensor) -> Tensor:
        differences[site] = batch.source_activations[site] - activation.detach()
        offsets[site] = torch.zeros_like(activation, requires_grad=True)
        return activation + offsets[site]

    transforms = {site: partial(add_zero_offset, site) for site in batch.source_activations}
    with enforce_float32(batch.weights.device, gradients=True):
        outputs = batch.target.run_pass(batch.rows, transforms, gradients=True)
        if not outputs.requires_grad:
            raise DynaprobeError(
                f"The forecast of {batch.target.model.name} has no gradient with respect to the sites. Remove "
                'no_grad, detach and numpy from its forecast function, or use method="exact".'
            )
        gradients = torch.autograd.grad(
            outputs, list(offsets.values()), batch.weights.float(), materialize_grads=True
        )
    return {
        site: (gradient * differences[site]).movedim(axis, 0).flatten(1).sum(1, dtype=torch.float64)
        for site, gradient in zip(offsets, gradients, strict=True)
    }
