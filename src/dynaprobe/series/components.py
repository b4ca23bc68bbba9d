"""The injected components. Each has mean 0 and RMS 1 over the context."""

import numpy as np

from dynaprobe.core.arrays import Array

COMPONENTS = ("trend", "sinusoid")
FREQUENCY_RANGE = (1 / 96, 1 / 12)


def standardize_by_context(signal: Array, context: int) -> Array:
    """Standardize `signal` with the mean and standard deviation of its first `context` steps."""
    past = signal[..., :context]
    return (signal - past.mean(axis=-1, keepdims=True)) / past.std(axis=-1, keepdims=True)


def build_unit_trend(context: int, horizon: int) -> Array:
    """Return a rising linear trend, shape (context + horizon,)."""
    return standardize_by_context(np.arange(context + horizon, dtype=float), context)


def draw_unit_sinusoids(
    count: int, context: int, horizon: int, stream: np.random.Generator
) -> tuple[Array, Array]:
    """Return sinusoids of random frequency and phase, (count, context + horizon), and their frequencies, (count,)."""
    frequency = stream.uniform(*FREQUENCY_RANGE, count)
    phase = stream.uniform(0, 2 * np.pi, count)
    angle = 2 * np.pi * frequency[:, None] * np.arange(context + horizon) + phase[:, None]
    return standardize_by_context(np.sin(angle), context), frequency
