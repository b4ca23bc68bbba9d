"""s_t = sin(2πf₁t + φ) + 0.6·sin(2πf₂t + ψ)"""

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.laws.deterministic import DeterministicLaw
from dynaprobe.laws.law import PHASE, Draws
from dynaprobe.laws.parameter import Parameter

HIGH_AMPLITUDE = 0.6
TONES = {"low_phase": "TL", "high_phase": "TH"}


def compute_signal(t: Array, draws: Draws, context: int) -> Array:
    low = np.sin(2 * np.pi * draws["TL"] * t + draws["low_phase"])
    return low + HIGH_AMPLITUDE * np.sin(2 * np.pi * draws["TH"] * t + draws["high_phase"])


def compute_state_only_signal(t: Array, a: Draws, b: Draws, context: int) -> Array:
    phases = {phase: b[phase] + 2 * np.pi * b[code] * context for phase, code in TONES.items()}
    return compute_signal(t - context, {**a, **phases}, context)


def compute_matched_draws(a: Draws, b: Draws, context: int) -> Draws:
    return {
        phase: a[phase] - 2 * np.pi * (b[code] - a[code]) * (context - 1) for phase, code in TONES.items()
    }


LAW = DeterministicLaw(
    code="TW",
    name="two tones",
    parameters=[
        Parameter("TL", "low-tone frequency", 1 / 96, 1 / 40, is_frequency=True),
        Parameter("TH", "high-tone frequency", 4 / 64, 5 / 64, is_frequency=True),
    ],
    nuisance={"low_phase": PHASE, "high_phase": PHASE},
    season="TL",
    signal=compute_signal,
    state_only=compute_state_only_signal,
    matched_draws=compute_matched_draws,
)
