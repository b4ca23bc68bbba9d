"""The random draws behind each series, and the series that they determine."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.laws.law import Draws, Law
from dynaprobe.laws.recursive import RecursiveLaw

OFFSET = (-2.0, 2.0)
LOG_SCALE = (-0.7, 0.7)
SIGMA = (0.08, 0.12)

# (dataset name, split, index). With the seed and the law's code, it keys the random stream of one series.
StreamLabel = tuple[str, str, int]


@dataclass(frozen=True)
class LawSample:
    """All random draws of a batch of series. Each array has the series on its first axis."""

    law: Law
    draws: Draws
    shocks: Array
    noise: Array
    context: int

    def with_increased_parameter(self, code: str, delta: float) -> Self:
        """Return the matched series, in which the parameter `code` is higher by `delta`, and nothing else differs."""
        return replace(self, draws={**self.draws, code: self.draws[code] + delta})

    def observe(self) -> Array:
        """Return the observed series x, shape (series, context + horizon)."""
        offset, scale, sigma = (self.draws[name][:, None] for name in ("offset", "scale", "sigma"))
        signal = self.law.simulate(self.draws, self.shocks, self.context, self.noise.shape[1] - self.context)
        return offset + scale * (signal + sigma * self.noise)


def draw_sample(
    law: Law,
    labels: Sequence[StreamLabel],
    *,
    seed: int,
    context: int,
    horizon: int,
    headroom: Array | float = 0.0,
) -> LawSample:
    """Draw one series per label, with each parameter at least `headroom` below the upper end of its range."""
    upper_bounds = np.array([parameter.high for parameter in law.parameters]) - headroom
    ranges = {"offset": OFFSET, "scale": LOG_SCALE, "sigma": SIGMA if law.observation_noise else (0.0, 0.0)}
    ranges |= {
        p.code: (p.low, upper_bound) for p, upper_bound in zip(law.parameters, upper_bounds, strict=True)
    }
    ranges |= law.nuisance
    streams = [create_random_stream(seed, law.code, *label) for label in labels]
    uniforms = np.array([stream.random(len(ranges)) for stream in streams]).T
    draws = {
        name: low + (high - low) * u for (name, (low, high)), u in zip(ranges.items(), uniforms, strict=True)
    }
    draws["scale"] = np.exp(draws["scale"])
    noise = np.array([stream.standard_normal(context + horizon) for stream in streams])
    shocks = np.array([law.draw_shocks(stream, context + horizon) for stream in streams])
    return LawSample(law, draws, shocks, noise, context)


def draw_future_shocks(
    law: RecursiveLaw, labels: Sequence[StreamLabel], *, seed: int, futures: int, horizon: int
) -> Array:
    """Draw alternative innovations for the horizon, (series, future, horizon), from separate random streams."""
    streams = (create_random_stream(seed, law.code, *label, "futures") for label in labels)
    return np.array([law.innovations(stream, futures, horizon) for stream in streams])
