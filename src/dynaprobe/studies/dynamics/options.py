"""The types of the keyword arguments of the Python API. A test keeps them equal to the fields in `config`."""

from typing import Literal, TypedDict

from dynaprobe.studies.common.api import CommonOptions
from dynaprobe.studies.common.law_calls import LawOptions


class PairsOptions(TypedDict, total=False):
    """The fields of `PairsConfig`."""

    count: int
    noisy_count: int
    futures: int
    matched_count: int | None


class SpectrumOptions(TypedDict, total=False):
    """The fields of `SpectrumConfig`."""

    periods: list[float] | float | None
    count: int
    train: int
    validation: int
    test: int


class GeometryOptions(TypedDict, total=False):
    """The fields of `GeometryConfig`."""

    discovery: int
    selection: int
    evaluation: int
    step: Literal["small", "middle", "large"]
    positions: Literal["read", "all"]
    damping: float
    alpha: float
    ranks: list[int] | int
    readout_layers: int | Literal["all"]
    profile_layers: int | Literal["all"]
    profile_discovery: int
    profile_evaluation: int
    chunk: int


class ResponseSettings(LawOptions, total=False):
    """The settings of `measure_response`."""

    pairs: PairsOptions


class SpectrumSettings(CommonOptions, total=False):
    """The settings of `measure_spectrum`."""

    spectrum: SpectrumOptions


class GeometrySettings(LawOptions, total=False):
    """The settings of `measure_geometry` and `fit_edit`."""

    geometry: GeometryOptions
