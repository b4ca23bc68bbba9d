"""One batch of pairs after its two unpatched passes, and the score of a patched forecast."""

from dataclasses import dataclass
from typing import Literal, Self

import torch
from torch import Tensor

from dynaprobe.core.arrays import Array
from dynaprobe.models.passes import PassRunner
from dynaprobe.models.quantile_pipeline import compute_scaling

type CellAxis = Literal["token", "head"]

AXIS_INDICES = {"token": 1, "head": 2}
# The number of values in one hidden state of a batch of patched passes, on a CPU.
CPU_PATCHING_VALUES = 1 << 21


def standardize_forecast(runner: PassRunner, outputs: Tensor, rows: slice) -> tuple[Array, Array]:
    """Return the forecast in its context's standardized units, and its derivative with respect to `outputs`."""
    target_count = runner.inputs.target_count
    mean, deviation = compute_scaling(runner.inputs.history[rows, :target_count])
    network_deviation = runner.compute_scaling(rows)[1][:, :target_count]
    return (runner.restore_units(outputs, rows) - mean) / deviation, network_deviation / deviation


@dataclass(frozen=True)
class PairBatch:
    """The passes over the source and the target series `rows`.

    Attributes:
        target: Runs the target series.
        rows: The batch's slice of the pairs.
        source_activations: The source's tensor at each patched site, (pair, token, ...).
        target_outputs: The target's unpatched forecast in the network's units, (pair, variate, horizon).
        weights: The derivative of recovery's numerator with respect to the patched outputs, of the same shape.
        squared_difference: The batch's term of recovery's denominator, Σ (source − target)².
    """

    target: PassRunner
    rows: slice
    source_activations: dict[str, Tensor]
    target_outputs: Tensor
    weights: Tensor
    squared_difference: float

    @classmethod
    def run(cls, source: PassRunner, target: PassRunner, rows: slice) -> Self:
        """Run both series of the pairs `rows` without patching."""
        source_outputs, source_activations = source.record(rows)
        # Identity transforms make this pass compute what the source's does, so that equal series give equal bits.
        target_outputs = target.run_pass(rows, dict.fromkeys(target.sites, torch.clone))
        target_forecast, gain = standardize_forecast(target, target_outputs, rows)
        difference = standardize_forecast(source, source_outputs, rows)[0] - target_forecast
        weights = torch.tensor(difference * gain, device=target_outputs.device)
        return cls(target, rows, source_activations, target_outputs, weights, float((difference**2).sum()))

    @property
    def pair_count(self) -> int:
        return len(self.target_outputs)

    def score_outputs(self, outputs: Tensor) -> Tensor:
        """Return Σ (patched − target)·(source − target) by cell, given the outputs of (cell · pair) rows."""
        change = outputs.reshape(-1, *self.target_outputs.shape) - self.target_outputs
        return (change * self.weights).flatten(1).sum(1)


def build_patched_copies(target: Tensor, source: Tensor, axis: int, indices: range) -> Tensor:
    """Return one copy of `target` for each of `indices`, with that index of `axis` taken from `source`.

    Both tensors have shape (pair, ...), and the result has shape (copy · pair, ...).
    """
    copies = target.expand(len(indices), *target.shape).clone()
    for copy, index in zip(copies, indices, strict=True):
        copy.select(axis, index).copy_(source.select(axis, index))
    return copies.flatten(0, 1)
