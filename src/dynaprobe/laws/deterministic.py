"""Laws whose signal is a known function of time."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.laws.law import Draws, Explanation, Law, StateMatch, append_axis
from dynaprobe.laws.parameter import Parameter

# The name of the optional draw that is added to t before the signal is evaluated.
TIME_SHIFT = "time shift"


@dataclass(frozen=True, kw_only=True, repr=False)
class DeterministicLaw(Law):
    """A law whose signal is a function of time. The other arguments are those of `Law`.

    Args:
        signal: `signal(t, draws, context)` returns s. Its array arguments broadcast, with time on the last axis.
        state_only: `state_only(t, a, b, context)` returns the signal that starts at t = context from the state under
            the draws b, and continues with the draws a. By default it is derived for a parameter that only rescales
            time, and is undefined for any other.
        matched_draws: `matched_draws(a, b, context)` returns the draws to replace in b, so that the state at
            t = context − 1 is that under the draws a. Each draw has shape (series,). It has the same default.
    """

    signal: Callable[[Array, Draws, int], Array]
    state_only: Callable[[Array, Draws, Draws, int], Array] | None = None
    matched_draws: Callable[[Draws, Draws, int], Draws] | None = None

    def get_cycles_per_unit(self, parameter: Parameter, context: int) -> float:
        return context * (1.0 if parameter.is_frequency else parameter.winding)

    def simulate(self, draws: Draws, shocks: Array, context: int, horizon: int) -> Array:
        t = np.arange(context + horizon, dtype=float)
        if TIME_SHIFT in draws:
            t = t + draws[TIME_SHIFT][..., None]
        return self._evaluate("signal", t, context, draws)

    def explain(self, draws: Draws, histories: Array, noise_factors: Array, horizon: int) -> Explanation:
        context = histories.shape[-1]
        signal = self.simulate(draws, np.empty(0), context, horizon)
        # Subtracting the first history avoids cancellation error in the sums when the signal is large.
        candidates, observed = signal[..., :context] - histories[0, :, None], histories - histories[0]
        products = (candidates @ observed.transpose(1, 2, 0)).transpose(2, 0, 1)
        fit = products - np.vecdot(candidates, candidates) / 2
        variance = (noise_factors[:, None, None, None] * draws["sigma"]) ** 2
        return Explanation(fit / variance, signal[..., context:])

    def compute_state_only_change(
        self, code: str, a: Draws, b: Draws, histories: Array, horizon: int
    ) -> Array | None:
        context = histories.shape[-1]
        t = np.arange(context, context + horizon, dtype=float)
        if self.state_only is not None:
            from_b, from_a = (self._evaluate("state_only", t, context, a, start) for start in (b, a))
            return from_b - from_a
        speed = self._find_time_scale(code, a, b, context)
        if speed is None:
            return None
        # B follows A's trajectory at a different speed.
        advanced = self._evaluate("signal", t + (speed - 1) * context, context, a)
        return advanced - self._evaluate("signal", t, context, a)

    def match_state(self, code: str, a: Draws, b: Draws, histories: Array) -> StateMatch | None:
        context = histories.shape[-1]
        if self.matched_draws is not None:
            return StateMatch(self._compute_matched_draws(code, a, b, context))
        speed = self._find_time_scale(code, a, b, context)
        if speed is None:
            return None
        shift = {TIME_SHIFT: (context - 1) * (1 / speed[:, 0] - 1)}
        try:
            self.simulate({**b, **shift}, np.empty(0), context, 0)
        except DynaprobeError:
            return None  # The signal need not be defined before t = 0.
        return StateMatch(shift)

    def _compute_matched_draws(self, code: str, a: Draws, b: Draws, context: int) -> Draws:
        """Call `matched_draws`, which may be user code, and validate its result."""
        assert self.matched_draws is not None
        try:
            draws = {
                name: np.broadcast_to(values, b[name].shape).astype(float)
                for name, values in self.matched_draws(a, b, context).items()
            }
        except Exception as error:
            raise DynaprobeError(
                f"The matched_draws of law {self.code} failed with {type(error).__name__}: {error}. It must "
                f"return a dict of arrays of shape {b[code].shape}, with keys among {', '.join(b)}."
            ) from error
        if draws.keys() & set(self.codes) or not all(np.isfinite(v).all() for v in draws.values()):
            raise DynaprobeError(
                f"The matched_draws of law {self.code} returned a parameter or values that are not finite. "
                "Return finite values for draws other than the parameters, such as a phase or the offset."
            )
        return draws

    def _find_time_scale(self, code: str, a: Draws, b: Draws, context: int) -> Array | None:
        """Return k, shape (series, 1), such that s^B(t) = s^A(k·t), or None if the parameter does not rescale time."""
        t = np.arange(context, dtype=float)
        target = self._evaluate("signal", t, context, b)
        for speed in (b[code] / a[code], a[code] / b[code]):
            try:
                rescaled = self._evaluate("signal", speed[:, None] * t, context, a)
            except DynaprobeError:
                continue  # The signal need not be defined off the time grid.
            if np.allclose(rescaled, target, rtol=1e-9, atol=1e-9):
                return speed[:, None]
        return None

    def _evaluate(self, function: str, t: Array, context: int, *draws: Draws) -> Array:
        """Call `signal` or `state_only`, which may be user code, and validate its result."""
        arguments = [append_axis(draw_set) for draw_set in draws]
        shape = np.broadcast_shapes(t.shape, *(values.shape for values in arguments[0].values()))
        try:
            with np.errstate(all="ignore"):
                values = np.broadcast_to(getattr(self, function)(t, *arguments, context), shape)
        except Exception as error:
            raise DynaprobeError(
                f"The {function} of law {self.code} failed with {type(error).__name__}: {error}. It gets "
                f"arrays that broadcast to {shape}, time last, and can use the draws "
                f"{', '.join([*self.codes, *self.nuisance])}. Write it with element-wise numpy functions."
            ) from error
        if values.dtype.kind not in "biuf" or not np.isfinite(values).all():
            raise DynaprobeError(
                f"The {function} of law {self.code} returned values that are not finite real numbers. "
                f"Make it valid for t from {t.min():g} to {t.max():g} on all of each range, with its ends."
            )
        return values.astype(float, copy=False)
