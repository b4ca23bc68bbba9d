"""s_t = u(0.05·t)/8, with u′ = 10·(v − u), v′ = u·(ρ − w) − v and w′ = u·v − 8w/3"""

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.laws.law import Draws
from dynaprobe.laws.parameter import Parameter
from dynaprobe.laws.simulator import SimulatorLaw

SAMPLING_INTERVAL = 0.05
SUBSTEP_COUNT = 4
BURN_IN = 200


def integrate_lorenz(rho: Array, start: Array, length: int) -> Array:
    """Return u, shape (series, length), by fourth-order Runge–Kutta from `start` of shape (3, series)."""

    def compute_derivative(state: Array) -> Array:
        u, v, w = state
        return np.array([10 * (v - u), u * (rho - w) - v, u * v - 8 / 3 * w])

    state, samples, h = start, [], SAMPLING_INTERVAL / SUBSTEP_COUNT
    for _ in range(length):
        samples.append(state[0])
        for _ in range(SUBSTEP_COUNT):
            k1 = compute_derivative(state)
            k2 = compute_derivative(state + h / 2 * k1)
            k3 = compute_derivative(state + h / 2 * k2)
            k4 = compute_derivative(state + h * k3)
            state = state + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return np.column_stack(samples)


def simulate_signal(draws: Draws, length: int, rng: object) -> Array:
    start = np.array([draws["start_u"], draws["start_v"], draws["start_w"]])
    return integrate_lorenz(draws["LZ"], start, BURN_IN + length)[:, BURN_IN:] / 8


LAW = SimulatorLaw(
    code="LZ",
    name="Lorenz system",
    # Beyond the domain, the integration step is too coarse.
    parameters=[Parameter("LZ", "Rayleigh number", 25.0, 45.0, domain=(0.0, 200.0))],
    nuisance={"start_u": (-10.0, 10.0), "start_v": (-10.0, 10.0), "start_w": (15.0, 35.0)},
    simulator=simulate_signal,
    batched=True,
)
