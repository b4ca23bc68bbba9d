"""Laws that are given by a simulator alone. They have no likelihood, and so no conditional reference."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.laws.law import Draws, Explanation, Law, NoReference


@dataclass(frozen=True, kw_only=True, repr=False)
class SimulatorLaw(Law):
    """A law whose signal comes from any function. The other arguments are those of `Law`.

    It gets `probe_r` and `gain`. The scores that are normalized by the conditional reference are NaN.

    Args:
        simulator: `simulator(draws, length, rng)` returns one signal s of shape (length,). `draws` maps each
            parameter code and nuisance name to a float. All other randomness must come from the numpy generator
            `rng`, which starts in the same state for both series of a pair.
        batched: Whether `simulator` takes draws of shape (series,) and a list of generators, and returns shape
            (series, length).
    """

    simulator: Callable[[Any, int, Any], ArrayLike]
    batched: bool = False

    def draw_shocks(self, stream: np.random.Generator, length: int) -> Array:
        """Draw the seed of the simulator's generator."""
        return stream.integers(1 << 63, size=1)

    def simulate(self, draws: Draws, shocks: Array, context: int, horizon: int) -> Array:
        length = context + horizon
        signal = self._run_simulator(draws, shocks, length)
        first_draws = {name: values[:1] for name, values in draws.items()}
        first, second = (self._run_simulator(first_draws, shocks[:1], length) for _ in range(2))
        if not np.array_equal(first, second):
            raise DynaprobeError(
                f"The simulator of law {self.code} returned different signals for the same arguments, so its pairs "
                "would not be matched. Draw all random numbers from its argument rng."
            )
        return signal

    def explain(self, draws: Draws, histories: Array, noise_factors: Array, horizon: int) -> Explanation:
        raise NoReference("A simulator has no likelihood.")

    def compute_state_only_change(
        self, code: str, a: Draws, b: Draws, histories: Array, horizon: int
    ) -> None:
        return None

    def _run_simulator(self, draws: Draws, seeds: Array, length: int) -> Array:
        """Return the signals of all series, shape (series, length)."""
        names, generators = [*self.codes, *self.nuisance], [np.random.default_rng(seed) for seed in seeds]
        if self.batched:
            arguments = {name: draws[name].copy() for name in names}
            signal = self._call_simulator(arguments, generators, (len(seeds), length))
        else:
            signal = np.array(
                [
                    self._call_simulator(
                        {name: float(draws[name][row]) for name in names}, generator, (length,)
                    )
                    for row, generator in enumerate(generators)
                ]
            )
        if len(invalid_rows := np.flatnonzero(~np.isfinite(signal).all(axis=1))):
            values = ", ".join(f"{name}={draws[name][invalid_rows[0]]:.4g}" for name in names)
            raise DynaprobeError(
                f"The simulator of law {self.code} returned values that are not finite for {values}. "
                "Narrow the ranges, or reduce its integration step."
            )
        return signal

    def _call_simulator(self, draws: object, rng: object, shape: tuple[int, ...]) -> Array:
        try:
            with np.errstate(all="ignore"):
                signal = np.array(self.simulator(draws, shape[-1], rng))
        except Exception as error:  # User code may raise anything.
            raise DynaprobeError(
                f"The simulator of law {self.code} failed with {type(error).__name__}: {error}. It is called as "
                f"simulator(draws, length, rng), with the draws {', '.join([*self.codes, *self.nuisance])}."
            ) from error
        if signal.shape != shape or signal.dtype.kind not in "biuf":
            raise DynaprobeError(
                f"The simulator of law {self.code} must return real numbers of shape {shape}; "
                f"got {signal.dtype} of shape {signal.shape}."
            )
        return signal.astype(float, copy=False)
