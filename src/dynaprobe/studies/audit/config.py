"""The settings of the audit."""

from typing import Annotated

from pydantic import Field

from dynaprobe.core.config import NULLABLE, ConfigSection, PositiveInt
from dynaprobe.studies.common.config import CommonSettings

REFERENCE_MODEL = "seasonal-naive"

OptionalCount = Annotated[PositiveInt | None, NULLABLE]


class AuditConfig(ConfigSection):
    """The backtest of `dynaprobe audit`. A null setting follows from each file's frequency and lengths."""

    context: OptionalCount = None
    """The number of steps that a model receives. With null, a changed top-level `context` applies."""
    horizon: OptionalCount = None
    """The number of steps that a model forecasts. With null, a changed top-level `horizon` applies."""
    season: OptionalCount = None
    """The seasonal period in steps, for seasonal naive and for the scale of MASE."""
    window_count: OptionalCount = None
    """The number of forecast windows per series."""
    step: OptionalCount = None
    """The number of steps between consecutive windows."""
    test_start: Annotated[str | None, NULLABLE] = None
    """Score only windows from this time on, such as "2024-01-01", to exclude a model's training data."""
    chunk_count: Annotated[Annotated[int, Field(ge=1, le=1000)] | None, NULLABLE] = None
    """The number of jobs that share one model's series. With null, it is one for each 10 MB of the file."""
    failed_models: dict[str, str] = {}
    """Models to report as left out, with the reason. `dynaprobe audit` sets this when a model's job fails."""

    @property
    def extra_models(self) -> list[str | dict[str, str]]:
        return [REFERENCE_MODEL]


class AuditSettings(CommonSettings):
    """The common settings, and the section `audit`."""

    audit: AuditConfig = AuditConfig()

    def get_audit_length(self, name: str) -> int | None:
        """Return the "context" or "horizon" that the user set in either place, or None if the data decides."""
        top_level = getattr(self, name)
        is_changed = top_level != CommonSettings.model_fields[name].default
        return getattr(self.audit, name) or (top_level if is_changed else None)
