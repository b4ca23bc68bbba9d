"""The temperature at the insulated end of a rod whose other end follows a ±1 pulse train.

s_t = Σ_{k=1…5} 4/(kπ)·sin(kπd)·Re[e^{ik(2πft+φ)} / cosh √(i·2πkfT)]
"""

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.laws.deterministic import DeterministicLaw
from dynaprobe.laws.law import PHASE, Draws
from dynaprobe.laws.parameter import Parameter

HARMONICS = 5


def compute_signal(t: Array, draws: Draws, context: int) -> Array:
    f, diffusion_time, duty = draws["WC"], draws["WD"], draws["WU"]
    rotation = np.exp(1j * (2 * np.pi * f * t + draws["phase"]))
    # Horner's rule, so that one exponential over time serves all the harmonics.
    total = np.zeros(np.broadcast_shapes(rotation.shape, diffusion_time.shape, duty.shape), dtype=complex)
    for k in range(HARMONICS, 0, -1):
        total += (
            4 / (k * np.pi) * np.sin(k * np.pi * duty) / np.cosh(np.sqrt(2j * np.pi * k * f * diffusion_time))
        )
        total *= rotation
    return total.real


def compute_state_only_signal(t: Array, a: Draws, b: Draws, context: int) -> Array:
    """The state is the phase of the forcing, which only its frequency moves."""
    return compute_signal(t - context, {**a, "phase": b["phase"] + 2 * np.pi * b["WC"] * context}, context)


def compute_matched_draws(a: Draws, b: Draws, context: int) -> Draws:
    return {"phase": a["phase"] - 2 * np.pi * (b["WC"] - a["WC"]) * (context - 1)}


LAW = DeterministicLaw(
    code="FD",
    name="forced diffusion",
    parameters=[
        # Beyond the domain, the last harmonic would alias.
        Parameter(
            "WC", "forcing frequency", 1 / 64, 2 / 64, is_frequency=True, domain=(0.0, 0.5 / HARMONICS)
        ),
        Parameter("WD", "diffusion time", 2.0, 24.0, domain=(0.0, np.inf)),
        Parameter("WU", "duty cycle", 0.15, 0.45, domain=(0.0, 1.0)),
    ],
    nuisance={"phase": PHASE},
    season="WC",
    signal=compute_signal,
    state_only=compute_state_only_signal,
    matched_draws=compute_matched_draws,
)
