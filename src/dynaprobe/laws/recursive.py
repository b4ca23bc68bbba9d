"""Laws whose signal is a recursion driven by random innovations."""

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.laws.law import Draws, Law, append_axis


@dataclass(frozen=True, kw_only=True, repr=False)
class RecursiveLaw(Law):
    """A recursion that starts from zero `burn_in` steps before t = 0."""

    burn_in: int = 1024

    @property
    def response_depends_on_future(self) -> bool:
        """Whether the difference between a pair's futures depends on innovations after the context."""
        return True

    @abstractmethod
    def advance(self, draws: Draws, shocks: Array, state: Array | None = None) -> tuple[Array, Array]:
        """Run the recursion over `shocks` from `state`, or from zero. Return s, (..., time), and the last state."""

    def innovations(self, stream: np.random.Generator, *shape: int) -> Array:
        """Draw innovations of this shape. A law with complex or non-normal innovations overrides this method."""
        return stream.standard_normal(shape)

    def draw_shocks(self, stream: np.random.Generator, length: int) -> Array:
        return self.innovations(stream, self.burn_in + length)

    def simulate(self, draws: Draws, shocks: Array, context: int, horizon: int) -> Array:
        return self.advance(draws, shocks)[0][..., self.burn_in :]

    def redraw_futures(self, draws: Draws, shocks: Array, future_shocks: Array, context: int) -> Array:
        """Return the futures, (series, future, horizon), that follow when `future_shocks` come after the context."""
        draws = append_axis(draws)
        _, state = self.advance(draws, shocks[:, None, : self.burn_in + context])
        return self.advance(draws, future_shocks, state)[0]

    def compute_state_only_change(
        self, code: str, a: Draws, b: Draws, histories: Array, horizon: int
    ) -> Array:
        # B's state is filtered with A's parameter too, since this forecaster does not know that it changed.
        from_a, from_b = self.explain(append_axis(a), histories, np.ones(1), horizon).forecast[0, :, :, 0]
        return from_b - from_a
