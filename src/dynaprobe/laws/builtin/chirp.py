"""s_t = sin(2π(ft + c·t²/(2L)) + φ)"""

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.laws.deterministic import DeterministicLaw
from dynaprobe.laws.law import CARRIER, PHASE, Draws
from dynaprobe.laws.parameter import Parameter


def compute_angle(t: Array | int, draws: Draws, context: int) -> Array:
    return 2 * np.pi * (draws["carrier"] * t + draws["CH"] * t**2 / (2 * context)) + draws["phase"]


def compute_signal(t: Array, draws: Draws, context: int) -> Array:
    return np.sin(compute_angle(t, draws, context))


def compute_state_only_signal(t: Array, a: Draws, b: Draws, context: int) -> Array:
    from_b = {"CH": a["CH"], "carrier": b["carrier"] + b["CH"], "phase": compute_angle(context, b, context)}
    return compute_signal(t - context, from_b, context)


def compute_matched_draws(a: Draws, b: Draws, context: int) -> Draws:
    last = context - 1
    carrier = a["carrier"] - (b["CH"] - a["CH"]) * last / context
    phase_difference = compute_angle(last, {**b, "carrier": carrier}, context) - compute_angle(
        last, a, context
    )
    return {"carrier": carrier, "phase": b["phase"] - phase_difference}


LAW = DeterministicLaw(
    code="CH",
    name="chirp",
    # Within the domain, the frequency stays between 0 and 0.5 over the context.
    parameters=[
        Parameter("CH", "chirp rate", -1 / 128, 1 / 128, domain=(-CARRIER[0], 0.5 - CARRIER[1]), winding=0.5)
    ],
    nuisance={"carrier": CARRIER, "phase": PHASE},
    season="carrier",
    signal=compute_signal,
    state_only=compute_state_only_signal,
    matched_draws=compute_matched_draws,
)
