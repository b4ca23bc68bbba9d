"""The stable AR(1) regime and the changes to it. Arrays have shape (window, time)."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from dynaprobe.core.arrays import Array

MU, SIGMA, PHI = 0.5, 0.06, 0.6
STATIONARY_STD = SIGMA / np.sqrt(1 - PHI**2)
STATIONARY = "stationary"
SWITCHES_PER_WINDOW = 6
PERIODS = (8, 32)


@dataclass(frozen=True)
class RegimeChange:
    """x = factor · (ramp + y), where y is the AR(1) process with μ + `level` and σ · `noise`."""

    level: Array | float = 0.0
    noise: Array | float = 1.0
    ramp: Array | float = 0.0
    factor: Array | float = 1.0


@dataclass(frozen=True)
class ChangeSampler:
    """Draws the random parameters of the changes for `count` windows. The draws are equal at all strengths."""

    stream: Generator
    count: int
    length: int

    def draw_uniform(self, low: float, high: float) -> Array:
        return self.stream.uniform(low, high, (self.count, 1))

    def draw_sign(self) -> Array:
        return self.stream.choice([-1.0, 1.0], (self.count, 1))

    @property
    def in_second_half(self) -> Array:
        return np.arange(self.length) >= self.length // 2

    @property
    def elapsed(self) -> Array:
        return np.linspace(0, 1, self.length)


def _sample_mean_shift(sampler: ChangeSampler, strength: float) -> RegimeChange:
    return RegimeChange(
        level=sampler.draw_sign() * sampler.draw_uniform(0.2, 0.6) * strength * sampler.in_second_half
    )


def _sample_variance_shift(sampler: ChangeSampler, strength: float) -> RegimeChange:
    return RegimeChange(
        noise=(1 + sampler.draw_uniform(1, 2) * strength) ** (sampler.draw_sign() * sampler.in_second_half)
    )


def _sample_trend(sampler: ChangeSampler, strength: float) -> RegimeChange:
    return RegimeChange(
        ramp=sampler.draw_sign() * sampler.draw_uniform(0.3, 0.6) * strength * sampler.elapsed
    )


def _sample_switching(sampler: ChangeSampler, strength: float) -> RegimeChange:
    """Return a Markov chain between two levels whose distance has the distribution of a mean shift."""
    flips = sampler.stream.random((sampler.count, sampler.length)) < SWITCHES_PER_WINDOW / sampler.length
    return RegimeChange(
        level=sampler.draw_sign()
        * (-1) ** flips.cumsum(axis=1)
        * sampler.draw_uniform(0.2, 0.6)
        * strength
        / 2
    )


def _sample_seasonality(sampler: ChangeSampler, strength: float) -> RegimeChange:
    angle = (
        2 * np.pi * (np.arange(sampler.length) / sampler.draw_uniform(*PERIODS) + sampler.draw_uniform(0, 1))
    )
    return RegimeChange(factor=1 + sampler.draw_uniform(0.2, 0.6) * strength * np.sin(angle))


def _sample_trending_noise(sampler: ChangeSampler, strength: float) -> RegimeChange:
    """Return a ramp, with σ increasing from the ramp's low end to its high end."""
    sign = sampler.draw_sign()
    height = np.where(sign > 0, sampler.elapsed, 1 - sampler.elapsed)
    return RegimeChange(
        ramp=sign * sampler.draw_uniform(0.3, 0.6) * strength * sampler.elapsed,
        noise=1 + sampler.draw_uniform(1, 2) * strength * height,
    )


CHANGE_SAMPLERS: dict[str, Callable[[ChangeSampler, float], RegimeChange]] = {
    STATIONARY: lambda sampler, strength: RegimeChange(),
    "mean": _sample_mean_shift,
    "variance": _sample_variance_shift,
    "trend": _sample_trend,
    "switching": _sample_switching,
    "seasonality": _sample_seasonality,
    "trending noise": _sample_trending_noise,
}
CLASSES = tuple(CHANGE_SAMPLERS)
PAPER_CLASSES = CLASSES[:4]


def run_autoregression(first: Array, inputs: Array, phi: Array | float) -> Array:
    """Return y with y_0 = `first` and y_t = ϕ·y_{t−1} + inputs_t. `first` and `phi` may vary by window."""
    steps = np.array(inputs.T, order="C")
    steps[0] = first
    for t in range(1, len(steps)):
        steps[t] += phi * steps[t - 1]
    return steps.T


def simulate_windows(change: RegimeChange, shocks: Array, phi: Array | float) -> Array:
    """Return windows from standard normal `shocks`, started in the first regime's stationary distribution."""
    noise = SIGMA * change.noise * shocks
    return _apply_change(
        change, run_autoregression(noise[:, 0] / np.sqrt(1 - np.square(phi)), noise, phi), phi
    )


def inject_change(change: RegimeChange, background: Array) -> Array:
    """Apply `change` to real windows, in units where each has the stable regime's mean and deviation."""
    mean, unit = (
        background.mean(axis=1, keepdims=True),
        background.std(axis=1, keepdims=True) / STATIONARY_STD,
    )
    return mean + unit * (_apply_change(change, change.noise * (background - mean) / unit, PHI) - MU)


def _apply_change(change: RegimeChange, fluctuation: Array, phi: Array | float) -> Array:
    # The recursion is linear, so the response to μ's path adds to the response to the noise.
    level = np.broadcast_to(change.level, fluctuation.shape)
    response = run_autoregression(level[:, 0], (1 - np.reshape(phi, (-1, 1))) * level, phi)
    return change.factor * (MU + response + fluctuation + change.ramp)
