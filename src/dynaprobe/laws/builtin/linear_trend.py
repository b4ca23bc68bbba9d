"""s_t = a·t/L"""

from dynaprobe.core.arrays import Array
from dynaprobe.laws.deterministic import DeterministicLaw
from dynaprobe.laws.law import Draws, match_level
from dynaprobe.laws.parameter import Parameter


def compute_signal(t: Array, draws: Draws, context: int) -> Array:
    return draws["LT"] * t / context


def compute_state_only_signal(t: Array, a: Draws, b: Draws, context: int) -> Array:
    return b["LT"] + compute_signal(t - context, a, context)


def compute_matched_draws(a: Draws, b: Draws, context: int) -> Draws:
    return match_level(b, (b["LT"] - a["LT"]) * (context - 1) / context)


LAW = DeterministicLaw(
    code="LT",
    name="linear trend",
    parameters=[Parameter("LT", "trend slope", -1.0, 1.0)],
    signal=compute_signal,
    state_only=compute_state_only_signal,
    matched_draws=compute_matched_draws,
)
