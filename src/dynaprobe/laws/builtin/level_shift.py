"""s_t = b·[t ≥ τ], with τ a whole number uniform on [L/4, 3L/4)"""

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.laws.deterministic import DeterministicLaw
from dynaprobe.laws.law import Draws, match_level
from dynaprobe.laws.parameter import Parameter


def compute_signal(t: Array, draws: Draws, context: int) -> Array:
    first, stop = np.ceil(context / 4), np.ceil(3 * context / 4)
    onset = first + np.floor(draws["onset_quantile"] * (stop - first))
    return draws["LS"] * (t >= onset)


def compute_state_only_signal(t: Array, a: Draws, b: Draws, context: int) -> Array:
    return b["LS"]


def compute_matched_draws(a: Draws, b: Draws, context: int) -> Draws:
    return match_level(b, b["LS"] - a["LS"])


LAW = DeterministicLaw(
    code="LS",
    name="level shift",
    parameters=[Parameter("LS", "shift size", -1.0, 1.0)],
    nuisance={"onset_quantile": (0.0, 1.0)},
    signal=compute_signal,
    state_only=compute_state_only_signal,
    matched_draws=compute_matched_draws,
)
