"""The validated inputs of one `predict_quantiles` call, as a model receives them. Imports no torch."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from dynaprobe.core.arrays import Array


@dataclass(frozen=True, repr=False)
class ForecastRequest:
    """Series in float64 and in the caller's units, sorted by length and left-padded with NaN.

    Attributes:
        target: Shape (series, variate, context). NaN marks a missing value.
        past_covariates: Shape (series, covariate, context). There may be 0 covariates.
        known_covariates: Shape (series, covariate, context + horizon). There may be 0 covariates.
        lengths: Shape (series,), ascending. Each series' context length without padding.
        horizon: The number of steps to forecast.
        quantile_levels: Levels in (0, 1), in the caller's order.
        frequency: A pandas frequency alias, or None where it is unknown.
        season: The seasonal period in steps, or None where the caller gave none.
    """

    target: Array
    past_covariates: Array
    known_covariates: Array
    lengths: Array
    horizon: int
    quantile_levels: tuple[float, ...]
    frequency: str | None = None
    season: int | None = None

    @property
    def forecast_shape(self) -> tuple[int, int, int, int]:
        """The shape of the result: (series, variate, horizon, quantile)."""
        return self.target.shape[0], self.target.shape[1], self.horizon, len(self.quantile_levels)

    def select_rows(self, rows: slice | Array) -> Self:
        """Return the request for the series `rows`, without the padding that all of them share."""
        return self._select(rows, int(self.lengths[rows].max()))

    def truncate_context(self, max_context: int) -> Self:
        """Return the request with only the latest `max_context` steps of each context."""
        return self._select(slice(None), max_context)

    def split_by_length(self) -> Iterator[Self]:
        """Yield consecutive groups of series that have one length, and therefore no padding."""
        boundaries = [0, *(np.flatnonzero(np.diff(self.lengths)) + 1), len(self.lengths)]
        for start, stop in pairwise(boundaries):
            yield self.select_rows(slice(start, stop))

    def _select(self, rows: slice | Array, context: int) -> Self:
        start = max(self.target.shape[2] - context, 0)
        return replace(
            self,
            target=self.target[rows, :, start:],
            past_covariates=self.past_covariates[rows, :, start:],
            known_covariates=self.known_covariates[rows, :, start:],
            lengths=np.minimum(self.lengths[rows], context),
        )

    def __repr__(self) -> str:
        return f"<ForecastRequest: target {self.target.shape}, horizon {self.horizon}>"
