"""The recursion s_t = c·s_{t−lag} + d + w_t, observed without noise."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.laws.law import Draws, Explanation, StateMatch, match_level
from dynaprobe.laws.recursive import RecursiveLaw


@dataclass(frozen=True, kw_only=True, repr=False)
class LaggedLaw(RecursiveLaw):
    """A law whose parameter is c, with d = 0 and a stationary start. If `drifts`, it is d, with c = 1."""

    lag: int = 1
    drifts: bool = False

    observation_noise: ClassVar[bool] = False

    @property
    def response_depends_on_future(self) -> bool:
        return not self.drifts

    @property
    def min_context(self) -> int:
        return max(super().min_context, self.lag + 1)

    def advance(self, draws: Draws, shocks: Array, state: Array | None = None) -> tuple[Array, Array]:
        c, d = self._get_coefficient_and_drift(draws)
        initial = np.zeros(self.lag) if state is None else state
        batch_shape, length = (
            np.broadcast_shapes(c.shape[:-1], initial.shape[:-1], shocks.shape[:-1]),
            shocks.shape[-1],
        )
        s = np.empty((*batch_shape, self.lag + length))
        s[..., : self.lag], s[..., self.lag :] = initial, d + shocks
        for start in range(0, length, self.lag):
            stop = min(start + self.lag, length)
            s[..., start + self.lag : stop + self.lag] += c * s[..., start:stop]
        return s[..., self.lag :], s[..., -self.lag :]

    def explain(self, draws: Draws, histories: Array, noise_factors: Array, horizon: int) -> Explanation:
        c, d = (values[..., 0] for values in self._get_coefficient_and_drift(draws))
        s = histories[:, :, None]
        first, earlier, later = s[..., : self.lag], s[..., : -self.lag], s[..., self.lag :]
        # The first `lag` values are N(0, 1/(1 − c²)) from a stationary start, and N(d, 1) from zero.
        precision = np.ones_like(c) if self.drifts else 1 - c**2
        squares = precision * ((first - d[..., None]) ** 2).sum(-1)
        # Σ(later − c·earlier − d)², expanded so that the sums over time are shared by all candidates.
        squares += (
            np.vecdot(later, later) - 2 * c * np.vecdot(later, earlier) + c**2 * np.vecdot(earlier, earlier)
        )
        squares += d * (d * later.shape[-1] - 2 * later.sum(-1) + 2 * c * earlier.sum(-1))
        log_likelihood = (
            self.lag * np.log(precision) - squares / noise_factors[:, None, None, None] ** 2
        ) / 2
        forecast, _ = self.advance(draws, np.zeros(horizon), s[..., -self.lag :])
        return Explanation(log_likelihood, forecast[None])

    def match_state(self, code: str, a: Draws, b: Draws, histories: Array) -> StateMatch:
        difference = histories[1] - histories[0]
        if self.drifts:
            return StateMatch(match_level(b, difference[:, -1]))
        # Conditioning a stationary Gaussian path on its last `lag` values changes the value k lags earlier by cᵏ.
        lag_count, index = np.divmod(np.arange(histories.shape[-1])[::-1], self.lag)
        return StateMatch({}, -difference[:, -1 - index] * b[code][:, None] ** lag_count)

    def _get_coefficient_and_drift(self, draws: Draws) -> tuple[Array, Array]:
        value = draws[self.codes[0]][..., None]
        return (np.ones_like(value), value) if self.drifts else (value, np.zeros_like(value))
