"""The registry of built-in laws, and the lookup of a law by its code or its file."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.core.user_code import load_user_object, parse_user_file
from dynaprobe.laws.builtin import (
    amplitude_modulation,
    autoregression,
    chirp,
    damped_oscillation,
    forced_diffusion,
    level_shift,
    linear_trend,
    logistic_map,
    lorenz,
    mackey_glass,
    random_walk,
    relaxation,
    seasonal_autoregression,
    sinusoid,
    state_space,
    two_tones,
)
from dynaprobe.laws.law import Law

# Each module defines one law as `LAW`. The order is that of tables and figures.
_LAW_MODULES = (
    linear_trend,
    sinusoid,
    autoregression,
    seasonal_autoregression,
    random_walk,
    level_shift,
    relaxation,
    damped_oscillation,
    chirp,
    amplitude_modulation,
    state_space,
    two_tones,
    forced_diffusion,
)
# These laws have no conditional reference, and run only if the setting "laws" lists them.
_OPTIONAL_MODULES = (logistic_map, lorenz, mackey_glass)
BUILTIN_LAWS: dict[str, Law] = {module.LAW.code: module.LAW for module in _LAW_MODULES}
NAMED_LAWS = BUILTIN_LAWS | {module.LAW.code: module.LAW for module in _OPTIONAL_MODULES}
# A cached result depends on the source file of its law, and not on those of the other laws.
BUILTIN_LAW_FILES: dict[str, Path] = {
    module.LAW.code: Path(str(module.__file__)) for module in (*_LAW_MODULES, *_OPTIONAL_MODULES)
}
JOINT_LAWS = ("SS", "TW", "FD")


def find_law(source: str, ranges: Mapping[str, Sequence[float]] | None = None) -> Law:
    """Return a built-in law or a user's law.

    Args:
        source: The code of a built-in law, such as "SN", or `path/to/file.py:object`.
        ranges: [low, high] by parameter code, to replace the default ranges. Codes of other laws are ignored.
    """
    if source in NAMED_LAWS:
        law = NAMED_LAWS[source]
    elif parse_user_file(source) is not None:
        law = load_user_object(source)
    else:
        raise build_unknown_name_error(
            "law", source, NAMED_LAWS, "Name a custom law as path/to/file.py:object."
        )
    if not isinstance(law, Law):
        raise DynaprobeError(
            f'"{source}" is a {type(law).__name__}, not a law. Make one with dynaprobe.DeterministicLaw '
            "or dynaprobe.SimulatorLaw."
        )
    return law.with_ranges(ranges or {})


def check_range_codes(ranges: Iterable[str], user_laws: Iterable[Law]) -> None:
    """Raise an error for a code in `ranges` that no law has, because `Law.with_ranges` would ignore it."""
    valid_codes = dict.fromkeys(code for law in (*NAMED_LAWS.values(), *user_laws) for code in law.codes)
    for code in ranges:
        if code not in valid_codes:
            raise build_unknown_name_error('parameter in "ranges"', code, valid_codes)
