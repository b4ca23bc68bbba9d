"""The settings of the covariate response."""

from typing import Annotated

from pydantic import Field

from dynaprobe.core.config import (
    NULLABLE,
    WRAP_IN_LIST,
    ConfigSection,
    PositiveFloats,
    PositiveInt,
    SampleCount,
)
from dynaprobe.studies.common.config import CommonSettings

DEFAULT_EVENT_COUNTS = (1, 4, 16)
# The keys of the keyword arguments of `EventDesign.from_series` and of `measure_event_response`.
DESIGN_SETTINGS = (
    "seed",
    *(
        f"covariate_response.{name}"
        for name in ("horizon", "context", "strengths", "event_counts", "event_length")
    ),
)
MEASUREMENT_SETTINGS = (
    "covariate_response.window_count",
    "covariate_response.probe_window_count",
    "bootstrap",
)


class CovariateResponseConfig(ConfigSection):
    """The response to a synthetic covariate of events with a known effect on real series."""

    horizon: Annotated[PositiveInt | None, NULLABLE] = None
    """The number of steps that a model forecasts. With null, it follows from the data, as in a backtest."""
    context: Annotated[PositiveInt | None, NULLABLE] = None
    """The number of steps that a model receives. With null, it follows from the data, as in a backtest."""
    strengths: PositiveFloats = [0.25, 0.5, 1.0, 2.0]
    """The sizes of an event's effect, in standard deviations of the context."""
    event_counts: Annotated[list[PositiveInt], WRAP_IN_LIST, Field(min_length=1)] = list(DEFAULT_EVENT_COUNTS)
    """The numbers of events in the context."""
    event_length: Annotated[PositiveInt | None, NULLABLE] = None
    """The duration of an event in steps. With null, it is a sixth of the horizon, or less if the events need that."""
    window_count: SampleCount = 16
    """The number of windows per data set on which the gain is measured."""
    probe_window_count: Annotated[int, Field(ge=0, le=100_000)] = 256
    """The number of windows that the probe is fitted on, or 0 for no probe. A quarter as many validate and test it."""


class ExplanationSettings(CommonSettings):
    """The common settings, and the section `covariate_response`."""

    covariate_response: CovariateResponseConfig = CovariateResponseConfig()
