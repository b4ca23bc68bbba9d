"""s_t = 4·u_t − 2, with u_{t+1} = r·u_t·(1 − u_t)"""

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.laws.law import Draws
from dynaprobe.laws.parameter import Parameter
from dynaprobe.laws.simulator import SimulatorLaw

BURN_IN = 100


def iterate_logistic_map(rate: Array, start: Array, length: int) -> Array:
    """Return u, shape (series, length), from u_0 = `start`."""
    u = [start]
    for _ in range(length - 1):
        u.append(rate * u[-1] * (1 - u[-1]))
    return np.column_stack(u)


def simulate_signal(draws: Draws, length: int, rng: object) -> Array:
    return 4 * iterate_logistic_map(draws["LM"], draws["start"], BURN_IN + length)[:, BURN_IN:] - 2


LAW = SimulatorLaw(
    code="LM",
    name="logistic map",
    parameters=[Parameter("LM", "growth rate", 3.5, 4.0, domain=(0.0, 4.0), closed=True)],
    nuisance={"start": (0.1, 0.9)},
    simulator=simulate_signal,
    batched=True,
)
