"""s_t = (1 + m·sin(2πt/128 + ψ))·sin(2πft + φ)"""

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.laws.deterministic import DeterministicLaw
from dynaprobe.laws.law import CARRIER, PHASE, Draws
from dynaprobe.laws.parameter import Parameter

ENVELOPE_PERIOD = 128


def compute_signal(t: Array, draws: Draws, context: int) -> Array:
    envelope = 1 + draws["AM"] * np.sin(2 * np.pi * t / ENVELOPE_PERIOD + draws["envelope_phase"])
    return envelope * np.sin(2 * np.pi * draws["carrier"] * t + draws["phase"])


def compute_state_only_signal(t: Array, a: Draws, b: Draws, context: int) -> Array:
    """The state is the two phases, which the depth does not move."""
    return compute_signal(t, a, context)


def compute_matched_draws(a: Draws, b: Draws, context: int) -> Draws:
    return {}


LAW = DeterministicLaw(
    code="AM",
    name="amplitude modulation",
    parameters=[Parameter("AM", "modulation depth", 0.1, 0.9, domain=(0.0, 1.0), closed=True)],
    nuisance={"carrier": CARRIER, "phase": PHASE, "envelope_phase": PHASE},
    season="carrier",
    signal=compute_signal,
    state_only=compute_state_only_signal,
    matched_draws=compute_matched_draws,
)
