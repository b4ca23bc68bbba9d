"""One split of a dataset of matched pairs, as arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xarray as xr

from dynaprobe.analysis.response import gains
from dynaprobe.core.arrays import Array
from dynaprobe.stats.blocks import Blocks
from dynaprobe.stats.intervals import draw_bootstrap_weights


@dataclass(frozen=True)
class MatchedPairs:
    """Matched pairs with one step size.

    Attributes:
        dataset: The rows of the split.
        context: The contexts of series A, shape (series, time).
        reference: The reference response, shape (parameter, series, horizon).
    """

    dataset: xr.Dataset
    context: Array
    reference: Array

    @classmethod
    def from_split(cls, dataset: xr.Dataset, split: str, rows: slice = slice(None)) -> Self:
        """Select `rows` of the contiguous split named `split`, at the first step size of `dataset`."""
        indices = np.flatnonzero(dataset["split"].values == split)[rows]
        subset = dataset.isel(series=slice(indices[0], indices[-1] + 1)).isel(step=0, drop=True)
        return cls(subset, subset["context"].values, subset["reference"].values)

    @property
    def horizon(self) -> int:
        return self.reference.shape[-1]

    @property
    def deviation(self) -> Array:
        """The standard deviation of each context, shape (series, 1)."""
        return self.context.std(axis=1, keepdims=True)

    @cached_property
    def unit(self) -> Array:
        """The divisor of each pair's changes, (series, 1): `deviation` for a user's series, and 1 for a law's."""
        return self.deviation if "deviation" in self.dataset else np.ones((len(self.context), 1))

    @cached_property
    def has_centered_response(self) -> Array:
        """Whether each parameter's response is more than a change of level, shape (parameter,)."""
        return gains.has_centered_response(self.reference, self.context)

    def compute_squared_error(self, change: Array, parameter: int) -> Array:
        """Return Σ‖q − r‖² over the last two axes of `change`, (..., series, horizon).

        The residual is centered over the horizon, unless the response is only a change of level.
        """
        residual = (change - self.reference[parameter]) / self.unit
        return np.square(
            gains.center_over_horizon(residual) if self.has_centered_response[parameter] else residual
        ).sum(axis=(-2, -1))

    @cached_property
    def blocks(self) -> Blocks | None:
        return Blocks.from_overlapping_windows(self.dataset, self.context.shape[1] + self.horizon)

    def draw_weights(self, *, draws: int, seed: int) -> Array:
        """Return bootstrap weights, (1 + draws, series), which resample blocks if the series overlap."""
        return draw_bootstrap_weights(
            self.blocks.labels if self.blocks else len(self.context), draws=draws, seed=seed
        )

    def compute_measures(self, change: Array, weights: Array) -> dict[str, Array]:
        """Return each response measure of `change`, (..., parameter, series, horizon), as (..., parameter, draw)."""
        measures = gains.compute_response_measures(change / self.unit, self.reference / self.unit, weights)
        if self.blocks is None:
            return measures
        return {
            name: self.blocks.widen_draws(draws, gains.MEASURE_LIMITS.get(name, (-np.inf, np.inf)))
            for name, draws in measures.items()
        }

    @property
    def parameters(self) -> xr.Coordinates:
        return self.dataset["parameter"].coords

    def read_context_b(self, parameter: int) -> Array:
        """Return the contexts of series B for the parameter with this index, shape (series, time)."""
        return self.dataset["context_b"][parameter].values
