"""s_t = sin(2πft + φ)"""

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.laws.deterministic import DeterministicLaw
from dynaprobe.laws.law import PHASE, Draws
from dynaprobe.laws.parameter import Parameter


def compute_signal(t: Array, draws: Draws, context: int) -> Array:
    return np.sin(2 * np.pi * draws["SN"] * t + draws["phase"])


def compute_matched_draws(a: Draws, b: Draws, context: int) -> Draws:
    return {"phase": a["phase"] - 2 * np.pi * (b["SN"] - a["SN"]) * (context - 1)}


LAW = DeterministicLaw(
    code="SN",
    name="sinusoid",
    parameters=[Parameter("SN", "frequency", 2 / 64, 3 / 64, is_frequency=True)],
    nuisance={"phase": PHASE},
    season="SN",
    signal=compute_signal,
    matched_draws=compute_matched_draws,
)
