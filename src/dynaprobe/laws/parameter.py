"""A dynamical parameter and the range that it is drawn from."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error

NYQUIST = 0.5


def check_code(kind: str, code: object) -> None:
    """Raise an error unless `code` is a valid identifier, which file names and settings need."""
    if not isinstance(code, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", code):
        raise DynaprobeError(
            f'The {kind} code "{code}" cannot be used in file names and settings. '
            "Start it with a letter, and use only letters, digits and underscores."
        )


@dataclass(frozen=True)
class Parameter:
    """A dynamical parameter that is drawn uniformly from [low, high].

    Args:
        code: A short identifier, used in settings and results.
        name: The name in tables and figures.
        low: The lower end of the range.
        high: The upper end of the range.
        is_frequency: Whether the parameter is a frequency in cycles per step.
        domain: The interval that any range of this parameter must lie in.
        closed: Whether `domain` includes its ends.
        winding: For a parameter other than a frequency that changes a phase: an increase of δ adds winding·δ·L
            cycles over a context of L steps.
    """

    code: str
    name: str
    low: float
    high: float
    is_frequency: bool = False
    domain: tuple[float, float] = (-math.inf, math.inf)
    closed: bool = False
    winding: float = 0.0

    def __post_init__(self) -> None:
        check_code("parameter", self.code)
        description = f"The range of {self.code} ({self.name}), [{self.low:g}, {self.high:g}],"
        if not (self.low < self.high and math.isfinite(self.width)):
            raise DynaprobeError(
                f"{description} is empty or unbounded. Give two finite numbers, the lower first."
            )
        minimum, maximum = self.domain
        if self.is_frequency:
            minimum, maximum = max(minimum, 0.0), min(maximum, NYQUIST)
        is_on_boundary = self.low == minimum or self.high == maximum
        if self.low < minimum or self.high > maximum or (is_on_boundary and not self.closed):
            between = "between" if self.closed else "strictly between"
            raise DynaprobeError(
                f"{description} has values that the law cannot take. Keep it {between} {minimum:g} and {maximum:g}."
            )

    def __repr__(self) -> str:
        options = ", is_frequency=True" if self.is_frequency else ""
        return f"Parameter({self.code!r}, {self.name!r}, {self.low:g}, {self.high:g}{options})"

    @property
    def width(self) -> float:
        return self.high - self.low


def resolve_parameter(codes: Sequence[str], parameter: str | None) -> str:
    """Return `parameter`, which must be in `codes`. None is allowed if there is only one code."""
    if parameter is None and len(codes) > 1:
        raise DynaprobeError(f"This law has the parameters {', '.join(codes)}. Choose one with parameter=.")
    if (parameter := parameter or codes[0]) not in codes:
        raise build_unknown_name_error("parameter", parameter, codes)
    return parameter
