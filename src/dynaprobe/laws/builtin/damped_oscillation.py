"""s_t = exp(−γt)·sin(2πft + φ)"""

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.laws.deterministic import DeterministicLaw
from dynaprobe.laws.law import CARRIER, PHASE, Draws
from dynaprobe.laws.parameter import Parameter


def compute_signal(t: Array, draws: Draws, context: int) -> Array:
    return np.exp(-draws["DO"] * t) * np.sin(2 * np.pi * draws["carrier"] * t + draws["phase"])


def compute_state_only_signal(t: Array, a: Draws, b: Draws, context: int) -> Array:
    return np.exp((a["DO"] - b["DO"]) * context) * compute_signal(t, a, context)


def compute_matched_draws(a: Draws, b: Draws, context: int) -> Draws:
    """Scale B's signal to the amplitude of A, and leave the size of the noise unchanged."""
    factor = np.exp((b["DO"] - a["DO"]) * (context - 1))
    return {"scale": b["scale"] * factor, "sigma": b["sigma"] / factor}


LAW = DeterministicLaw(
    code="DO",
    name="damped oscillation",
    parameters=[Parameter("DO", "damping rate", 0.0, 1 / 256, domain=(0.0, np.inf), closed=True)],
    nuisance={"carrier": CARRIER, "phase": PHASE},
    season="carrier",
    signal=compute_signal,
    state_only=compute_state_only_signal,
    matched_draws=compute_matched_draws,
)
