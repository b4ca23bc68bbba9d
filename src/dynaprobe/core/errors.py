"""The exceptions that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class DynaprobeError(ValueError):
    """Invalid input. The message names the input, the cause and the remedy, and is shown without a traceback."""


def build_unknown_name_error(kind: str, name: object, valid: Iterable[str], hint: str = "") -> DynaprobeError:
    """Return the error for a `name` that is not in `valid`, with the closest valid name as a suggestion."""
    choices_by_key = {choice.lower(): choice for choice in valid}
    lowercase_name = str(name).lower()
    prefix_matches = [key for key in choices_by_key if lowercase_name and key.startswith(lowercase_name)]
    nearest = sorted(prefix_matches, key=len) or get_close_matches(
        lowercase_name, choices_by_key, n=1, cutoff=0.4
    )
    suggestion = f' Did you mean "{choices_by_key[nearest[0]]}"?' if nearest else ""
    choices = ", ".join(choices_by_key.values())
    return DynaprobeError(f'Unknown {kind} "{name}".{suggestion} Choose from: {choices}. {hint}'.strip())


class NotApplicable(DynaprobeError):
    """An analysis that this model cannot have, such as a probe of a forecaster with no layers."""
