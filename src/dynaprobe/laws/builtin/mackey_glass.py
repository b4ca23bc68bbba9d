"""s_t = 4·(u(t) − 1), with u′(t) = 0.2·u(t − τ)/(1 + u(t − τ)¹⁰) − 0.1·u(t)"""

import math

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.laws.law import Draws
from dynaprobe.laws.parameter import Parameter
from dynaprobe.laws.simulator import SimulatorLaw

PRODUCTION_RATE, DECAY_RATE = 0.2, 0.1
SUBSTEP_COUNT = 4
BURN_IN = 500


def integrate_mackey_glass(delay: Array, start: Array, length: int) -> Array:
    """Return u, shape (series, length), by the trapezoidal rule. For t ≤ 0, u is `start`."""
    h, columns = 1 / SUBSTEP_COUNT, np.arange(len(delay))
    lag, fraction = np.divmod(delay / h, 1)
    lag, origin = lag.astype(int), math.ceil(delay.max() / h) + 1
    u = np.tile(start, (origin + length * SUBSTEP_COUNT, 1))

    def compute_production(index: int) -> Array:
        delayed = (1 - fraction) * u[index - lag, columns] + fraction * u[index - lag - 1, columns]
        return PRODUCTION_RATE * delayed / (1 + delayed**10)

    production, decay = compute_production(origin), DECAY_RATE * h / 2
    for index in range(origin + 1, len(u)):
        previous_production, production = production, compute_production(index)
        u[index] = ((1 - decay) * u[index - 1] + h / 2 * (previous_production + production)) / (1 + decay)
    return u[origin::SUBSTEP_COUNT].T


def simulate_signal(draws: Draws, length: int, rng: object) -> Array:
    return 4 * (integrate_mackey_glass(draws["MG"], draws["start"], BURN_IN + length)[:, BURN_IN:] - 1)


LAW = SimulatorLaw(
    code="MG",
    name="Mackey–Glass equation",
    parameters=[Parameter("MG", "delay", 17.0, 30.0, domain=(1.0, 1000.0), closed=True)],
    nuisance={"start": (0.5, 1.5)},
    simulator=simulate_signal,
    batched=True,
)
