"""The section `findings` of the settings."""

from typing import Self

from pydantic import model_validator

from dynaprobe.core.config import ConfigSection
from dynaprobe.core.errors import DynaprobeError


class Thresholds(ConfigSection):
    """A finding is "yes" when its entire interval is above one threshold, and "no" when it is below another."""

    encoded_yes: float = 0.9
    """The accessibility above which a parameter is encoded."""
    encoded_no: float = 0.5
    """The accessibility below which it is not."""
    used_yes: float = 0.7
    """The normalized response above which a parameter is used."""
    used_no: float = 0.3
    """The normalized response below which it is not."""
    recovered_yes: float = 0.7
    """The deployed gain, as a fraction of the conditional reference's, above which a parameter is recoverable."""
    recovered_no: float = 0.3
    """The fraction below which it is not."""

    @model_validator(mode="after")
    def _validate_order(self) -> Self:
        for question in ("encoded", "used", "recovered"):
            upper, lower = getattr(self, f"{question}_yes"), getattr(self, f"{question}_no")
            if not lower <= upper:
                raise DynaprobeError(
                    f"The threshold {question}_no ({lower}) is above {question}_yes ({upper}). Lower it."
                )
        return self
