"""The types of the keyword arguments of the Python API. A test keeps them equal to the fields in `config`."""

from typing import Literal, TypedDict

from dynaprobe.studies.common.api import CommonOptions


class InjectionOptions(TypedDict, total=False):
    """The fields of `InjectionConfig`."""

    strengths: list[float] | float
    train: int
    validation: int
    test: int
    span_channels: bool
    probes: bool


class ReadingOptions(TypedDict, total=False):
    """The fields of `ReadingConfig`."""

    missing: list[str | float] | str | float
    columns: list[str] | str | None
    time_column: list[str] | str | None
    id_column: list[str] | str | None
    day_first: bool | None
    time_format: str | None
    decimal: Literal[".", ","] | None
    delimiter: str | None
    header_row: int | None
    encoding: str
    sheet: str | None
    valid_values: list[str | float] | str | float
    duplicates: Literal["sum", "mean", "first", "last", "missing"] | None
    frequency: str | None


class PanelOptions(TypedDict, total=False):
    """The fields of `PanelConfig`."""

    target: list[str] | str | None
    known_covariates: list[str] | str
    past_covariates: list[str] | str
    fill: Literal["zero"] | None


class InjectionCallSettings(CommonOptions, total=False):
    """The settings of `measure_injection`."""

    injection: InjectionOptions
    reading: ReadingOptions
    panel: PanelOptions
