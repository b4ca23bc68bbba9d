"""The interface that a law provides to the dataset generator and to the conditional reference."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.laws.parameter import NYQUIST, Parameter, check_code

# Parameters by code and nuisance draws by name. The arrays broadcast against each other.
Draws = Mapping[str, Array]

PHASE = (0.0, 2 * math.pi)
CARRIER = (2 / 64, 3 / 64)
OBSERVATION_DRAWS = ("offset", "scale", "sigma")

STEP_NAMES = ("small", "middle", "large")
STEP_CYCLES = (1 / 16, 1 / 8, 1 / 4)
STEP_FRACTIONS = (0.05, 0.1, 0.2)


class NoReference(DynaprobeError):
    """A law's conditional reference cannot be computed, so its normalized scores are undefined."""


class Explanation(NamedTuple):
    """The log-likelihood of each history under each candidate parameter value, and the resulting forecast.

    Attributes:
        log_likelihood: Shape (noise factor, history, series, candidate), up to a term common to all candidates.
        forecast: Broadcasts to (noise factor, history, series, candidate, horizon).
    """

    log_likelihood: Array
    forecast: Array


class StateMatch(NamedTuple):
    """The changes that give series B the state of series A at the last context step.

    Attributes:
        draws: The draws of B that are replaced, each of shape (series,).
        correction: The term that is added to B's signal over the context. It broadcasts to (series, time).
    """

    draws: Draws
    correction: Array | float = 0.0


@dataclass(frozen=True, kw_only=True)
class Law(ABC):
    """A family of signals s, which are observed as x = offset + scale·(s + σ·ε).

    Args:
        code: A short identifier, used in settings and file names.
        name: The name in tables and figures.
        parameters: The dynamical parameters.
        nuisance: The uniform range of each other random draw, such as a phase, by name.
        season: The name of the draw that holds the main frequency, or a fixed period in steps.
        noisy_response: Whether the response is noisy enough to need `pairs.noisy_count` pairs.
    """

    code: str
    name: str
    parameters: Sequence[Parameter]
    nuisance: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    season: str | int = 1
    noisy_response: bool = False

    observation_noise: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_code("law", self.code)
        is_sequence = isinstance(self.parameters, Sequence) and len(self.parameters) > 0
        if not is_sequence or not all(isinstance(parameter, Parameter) for parameter in self.parameters):
            raise DynaprobeError(f"Law {self.code} lists no parameters. Give parameters=[Parameter(...)].")
        object.__setattr__(self, "parameters", tuple(self.parameters))
        names = [*OBSERVATION_DRAWS, *self.codes, *self.nuisance]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise DynaprobeError(
                f'Law {self.code} uses the name "{min(repeated)}" twice. Give each parameter and draw '
                f"a unique name, other than {', '.join(OBSERVATION_DRAWS)}."
            )
        for name, bounds in self.nuisance.items():
            _parse_range(f'nuisance draw "{name}" of law {self.code}', bounds)
        if isinstance(self.season, str) and self.season not in names:
            raise build_unknown_name_error(
                f"season of law {self.code}", self.season, [*self.codes, *self.nuisance]
            )

    def __repr__(self) -> str:
        return f"{type(self).__name__}(code={self.code!r}, name={self.name!r}, parameters={self.codes})"

    @property
    def codes(self) -> list[str]:
        return [parameter.code for parameter in self.parameters]

    def with_ranges(self, ranges: Mapping[str, Sequence[float]]) -> Self:
        """Return a copy with the [low, high] in `ranges`, by parameter code. Codes of other laws are ignored."""
        parameters = []
        for parameter in self.parameters:
            low, high = _parse_range(
                parameter.code, ranges.get(parameter.code, (parameter.low, parameter.high))
            )
            parameters.append(replace(parameter, low=low, high=high))
        return replace(self, parameters=parameters)

    def widened(self, factor: float) -> Self:
        """Return a copy in which each frequency range extends upward to `factor` times its width, without aliasing."""
        frequencies = (parameter for parameter in self.parameters if parameter.is_frequency)
        return self.with_ranges(
            {p.code: (p.low, min(p.low + factor * p.width, (p.high + NYQUIST) / 2)) for p in frequencies}
        )

    def get_cycles_per_unit(self, parameter: Parameter, context: int) -> float:
        """Return the cycles over the context that a unit increase of `parameter` adds, or 0 if it changes no phase."""
        return 0.0

    def compute_step_sizes(self, parameter: Parameter, context: int) -> dict[str, float]:
        """Return the increase of `parameter` from series A to series B, by step name."""
        cycles = self.get_cycles_per_unit(parameter, context)
        sizes = [c / cycles for c in STEP_CYCLES] if cycles else [s * parameter.width for s in STEP_FRACTIONS]
        if max(sizes) >= parameter.width:
            raise DynaprobeError(
                f"With a context of {context}, the largest step of {parameter.code} ({max(sizes):.3g}) does "
                f'not fit in its range, which is {parameter.width:.3g} wide. Raise "context" to at least '
                f"{math.floor(context * max(sizes) / parameter.width) + 1}, or widen the range."
            )
        return dict(zip(STEP_NAMES, sizes, strict=True))

    @property
    def min_context(self) -> int:
        return 4

    def check_lengths(self, context: int, horizon: int) -> None:
        """Raise an error if `context` or `horizon` is too short for this law."""
        if context < self.min_context:
            raise DynaprobeError(
                f'A context of {context} is too short for law {self.code}. Raise "context" to at least '
                f"{self.min_context}."
            )
        if horizon < 2:
            raise DynaprobeError(
                f'A horizon of {horizon} is too short for a centered response. Raise "horizon" to at least 2.'
            )

    def draw_shocks(self, stream: np.random.Generator, length: int) -> Array:
        """Draw the innovations that drive one series of `length` steps."""
        return np.empty(0)

    @abstractmethod
    def simulate(self, draws: Draws, shocks: Array, context: int, horizon: int) -> Array:
        """Return the signal s, shape (series, context + horizon), for `draws` of shape (series,)."""

    @abstractmethod
    def explain(self, draws: Draws, histories: Array, noise_factors: Array, horizon: int) -> Explanation:
        """Evaluate candidate parameter values on observed histories.

        Args:
            draws: Arrays that broadcast to (series, candidate).
            histories: Observations of s + σ·ε, shape (history, series, time).
            noise_factors: Factors on the assumed noise level, shape (noise factor,).
            horizon: The number of steps to forecast.
        """

    @abstractmethod
    def compute_state_only_change(
        self, code: str, a: Draws, b: Draws, histories: Array, horizon: int
    ) -> Array | None:
        """Return the change of the forecast of s when it starts from B's state and keeps A's parameter.

        The draws `a` and `b` differ in the parameter `code`, and `histories` has shape (2, series, time). The result
        has shape (series, horizon), or is None if the law does not define its state.
        """

    def match_state(self, code: str, a: Draws, b: Draws, histories: Array) -> StateMatch | None:
        """Return the changes that give B the state of A at the last context step, or None if there are none.

        The arguments are those of `compute_state_only_change`.
        """
        return None


def match_level(b: Draws, signal_difference: Array) -> Draws:
    """Return the offset that cancels `signal_difference`, (series,), which is B's signal minus A's."""
    return {"offset": b["offset"] - b["scale"] * signal_difference}


def append_axis(draws: Draws) -> Draws:
    """Append an axis of length 1 to each array in `draws`."""
    return {name: values[..., None] for name, values in draws.items()}


def _parse_range(description: str, bounds: Sequence[float]) -> tuple[float, float]:
    try:
        low, high = map(float, bounds)
    except (TypeError, ValueError) as error:
        raise DynaprobeError(
            f"The range of {description} is {bounds!r}. Give two numbers, [low, high]."
        ) from error
    return low, high
