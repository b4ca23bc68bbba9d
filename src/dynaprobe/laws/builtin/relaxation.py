"""s_t = exp(−t/T)"""

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.laws.deterministic import DeterministicLaw
from dynaprobe.laws.law import Draws, match_level
from dynaprobe.laws.parameter import Parameter


def compute_signal(t: Array, draws: Draws, context: int) -> Array:
    return np.exp(-t / draws["RX"])


def compute_matched_draws(a: Draws, b: Draws, context: int) -> Draws:
    return match_level(b, np.exp((1 - context) / b["RX"]) - np.exp((1 - context) / a["RX"]))


LAW = DeterministicLaw(
    code="RX",
    name="exponential relaxation",
    parameters=[Parameter("RX", "relaxation time", 64.0, 512.0, domain=(0.0, np.inf))],
    signal=compute_signal,
    matched_draws=compute_matched_draws,
)
