"""s_t = √(1−ρ²)·Re u_t, with u_t = ρ·e^{i2πf}·u_{t−1} + w_t + i·w′_t"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.laws.law import Draws, Explanation, StateMatch, append_axis
from dynaprobe.laws.parameter import Parameter
from dynaprobe.laws.recursive import RecursiveLaw

STEADY_TOLERANCE = 1e-10


def compute_transition(draws: Draws) -> tuple[Array, Array]:
    """Return λ and q in v_t = λ·v_{t−1} + √q·(w_t + i·w′_t), where Re v and Im v have unit variance."""
    return draws["SR"] * np.exp(2j * np.pi * draws["SC"]), 1 - draws["SR"] ** 2


def iterate_kalman_gains(pole: Array, drive: Array, noise: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Yield each step's gain, innovation precision and log precision, from a stationary start.

    The covariance of the complex error e is held as E|e|² and E[e²].
    """
    power, square, previous = np.array(2.0), np.array(0j), np.inf
    while True:
        cross = (power + square) / 2
        precision = 1 / (cross.real + noise)
        gain = cross * precision
        step = gain, precision, np.log(precision)
        if np.abs(gain - previous).max() < STEADY_TOLERANCE:
            yield from repeat(step)
        yield step
        power = (1 - drive) * (power - (gain * cross.conj()).real) + 2 * drive
        square, previous = pole**2 * (square - gain * cross), gain


@dataclass(frozen=True, kw_only=True, repr=False)
class StateSpaceLaw(RecursiveLaw):
    """A damped rotation driven by noise, of which one coordinate is observed."""

    def innovations(self, stream: np.random.Generator, *shape: int) -> Array:
        return stream.standard_normal((*shape, 2)).view(complex)[..., 0]

    def advance(self, draws: Draws, shocks: Array, state: Array | None = None) -> tuple[Array, Array]:
        pole, drive = compute_transition(draws)
        v = np.zeros_like(pole) if state is None else state
        signal, deviation = [], np.sqrt(drive)
        for shock in np.moveaxis(shocks, -1, 0):
            v = pole * v + deviation * shock
            signal.append(v.real)
        return np.moveaxis(np.array(signal), 0, -1), v

    def explain(self, draws: Draws, histories: Array, noise_factors: Array, horizon: int) -> Explanation:
        pole, drive = compute_transition(draws)
        noise = (noise_factors[:, None, None, None] * draws["sigma"]) ** 2
        shape = (len(noise_factors), len(histories), *pole.shape)
        state, squares, log_precisions = np.zeros(shape, dtype=complex), np.zeros(shape), np.zeros(())
        observations = np.moveaxis(histories, -1, 0)[..., None]
        for x, (gain, precision, log_precision) in zip(
            observations, iterate_kalman_gains(pole, drive, noise), strict=False
        ):
            state *= pole
            innovation = x - state.real
            state += gain * innovation
            squares += precision * innovation**2
            log_precisions = log_precisions + log_precision
        powers = np.cumprod(np.broadcast_to(pole[..., None], (*pole.shape, horizon)), axis=-1)
        return Explanation((log_precisions - squares) / 2, (state[..., None] * powers).real)

    def match_state(self, code: str, a: Draws, b: Draws, histories: Array) -> StateMatch:
        """The state is that of the Kalman filter with A's parameters, which is linear in the history."""
        # Conditioning B's path on its last state changes the state k steps earlier by a multiple of conj(λ)ᵏ.
        mode = compute_transition(b)[0].conj()[:, None] ** np.arange(histories.shape[-1])[::-1]
        inputs = np.stack([mode.real, mode.imag, histories[0] - histories[1]])
        # Two forecast steps determine the complex state. The shape is (series, step, input).
        states = self.explain(append_axis(a), inputs, np.ones(1), 2).forecast[0, :, :, 0].transpose(1, 2, 0)
        weights = np.linalg.solve(states[..., :2], states[..., 2:])
        return StateMatch({}, weights[:, 0] * mode.real + weights[:, 1] * mode.imag)


LAW = StateSpaceLaw(
    code="SS",
    name="linear state space",
    parameters=[
        Parameter("SC", "modal frequency", 2 / 64, 3 / 64, is_frequency=True),
        Parameter("SR", "modal radius", 0.9, 0.995, domain=(0.0, 1.0)),
    ],
    season="SC",
    noisy_response=True,
)
