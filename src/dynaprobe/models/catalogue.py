"""The checkpoints and baselines that have names. Imports no torch, so that the workflow validates settings quickly."""

from dataclasses import dataclass
from typing import Literal

from dynaprobe.models import architectures
from dynaprobe.models.architectures import Family, Limits
from dynaprobe.models.capabilities import Capabilities

TRAINED_BY_WORKFLOW = "trained by this workflow"
# What a model's adapter was verified on.
VERIFIED_REAL, VERIFIED_RANDOM, VERIFIED_COPY = (
    "real weights",
    "upstream code, random weights",
    "copy of upstream code, random weights",
)
APACHE = "Apache-2.0"


@dataclass(frozen=True)
class NamedModel:
    """A public checkpoint. Its limits are listed so that invalid settings are refused before any download.

    Unless it was verified on real weights, its licence, size, layers and limits were not read from the checkpoint.
    """

    repository: str
    family: Family
    limits: Limits
    licence: str
    megabytes: int
    layers: int | None
    verification: str = VERIFIED_REAL
    revision: str | None = None
    slowness: float = 1
    """The duration of a pass, relative to the estimate from the size of the weights."""
    working_megabytes: int = 0
    """The memory that a job needs beyond the estimate from the size of the weights."""

    @property
    def capabilities(self) -> Capabilities:
        return self.family.get_capabilities({})


_GRANITE = "ibm-granite/granite-timeseries"
MODELS = {
    "ttm-r2": NamedModel(f"{_GRANITE}-ttm-r2", architectures.TTM, Limits(512, 512, 96), APACHE, 3, 5),
    "chronos-bolt-tiny": NamedModel(
        "amazon/chronos-bolt-tiny", architectures.BOLT, Limits(2, 2048, 64), APACHE, 35, 8
    ),
    "chronos-bolt-small": NamedModel(
        "amazon/chronos-bolt-small", architectures.BOLT, Limits(2, 2048, 64), APACHE, 191, 12
    ),
    "chronos-2": NamedModel(
        "amazon/chronos-2", architectures.CHRONOS_2, Limits(2, 8192, 1024), APACHE, 478, 12
    ),
    "timesfm-2.5": NamedModel(
        "google/timesfm-2.5-200m-pytorch", architectures.TIMESFM, Limits(2, 16_256, 128), APACHE, 925, 20
    ),
    "flowstate": NamedModel(
        f"{_GRANITE}-flowstate-r1",
        architectures.FLOWSTATE,
        Limits(2, 2048, 720, 2072),
        APACHE,
        36,
        6,
        slowness=32,
        working_megabytes=600,
    ),
    "patchtst-fm": NamedModel(
        f"{_GRANITE}-patchtst-fm-r1",
        architectures.PATCHTST,
        Limits(2, 8064, 8190, 8192),
        APACHE,
        1032,
        20,
        slowness=5,
    ),
    # Their files hold 16-bit weights, which double as they are loaded.
    "chronos-3-tiny": NamedModel(
        "amazon/chronos-3-tiny",
        architectures.CHRONOS_3,
        Limits(2, 32_768, 1024),
        "see its card",
        50,
        None,
        VERIFIED_RANDOM,
        slowness=2,
        working_megabytes=115,
    ),
    "chronos-3": NamedModel(
        "amazon/chronos-3-base",
        architectures.CHRONOS_3,
        Limits(2, 32_768, 1024),
        "see its card",
        947,
        None,
        VERIFIED_RANDOM,
        slowness=2,
        working_megabytes=2200,
    ),
    "timesfm-3": NamedModel(
        "google/timesfm-3.0-pytorch",
        architectures.TIMESFM_3,
        Limits(2, 15_360, 1024),
        "non-commercial",
        1320,
        20,
        VERIFIED_RANDOM,
    ),
    "moirai-2": NamedModel(
        "Salesforce/moirai-2.0-R-small",
        architectures.MOIRAI,
        Limits(2, 8128, 64),
        "CC-BY-NC-4.0",
        46,
        6,
        VERIFIED_RANDOM,
    ),
    "timer-xl": NamedModel(
        *("thuml/timer-base-84m", architectures.TIMER, Limits(96, 2880, 96), APACHE, 337, 8, VERIFIED_COPY),
        revision="70077a71acce1b4c00d98332fcaabc694255d8e5",
    ),
    "moment": NamedModel(
        "AutonLab/MOMENT-1-small", architectures.MOMENT, Limits(8, 512, 0), "MIT", 152, 9, VERIFIED_RANDOM
    ),
    "totem": NamedModel(
        TRAINED_BY_WORKFLOW, architectures.TOTEM, Limits(8, 16_384, 0), "yours", 1, 4, "trained weights"
    ),
}

type BaselineName = Literal["naive", "seasonal-naive", "autoregression", "ets", "theta"]
# The forecasters in baselines.py.
BASELINES = {
    "naive": Capabilities(quantiles=True),
    "seasonal-naive": Capabilities(quantiles=True),
    "autoregression": Capabilities(),
    "ets": Capabilities(quantiles=True),
    "theta": Capabilities(quantiles=True),
}
