"""The types of the keyword arguments of the Python API. A test keeps them equal to the fields in `config`."""

from typing import Literal, TypedDict

from dynaprobe.studies.common.api import BootstrapOptions


class ShiftsOptions(TypedDict, total=False):
    """The fields of `ShiftsConfig`."""

    length: int
    strengths: list[float] | float
    train: int
    validation: int
    test: int
    layers: int | Literal["all"]
    random_strengths: list[float] | float | None
    lengths: list[int] | int
    length_strengths: list[float] | float
    length_share: float


class ShiftsCallSettings(TypedDict, total=False):
    """The settings of `measure_shift_detection`."""

    seed: int
    bootstrap: BootstrapOptions
    device: Literal["auto", "cpu", "cuda"]
    shifts: ShiftsOptions
