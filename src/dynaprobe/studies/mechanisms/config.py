"""The settings of the mechanisms study."""

from typing import Annotated, Literal

from pydantic import Field

from dynaprobe.core.config import NULLABLE, ConfigSection, PositiveInt, SampleCount
from dynaprobe.studies.common.law_config import LawSettings


class MechanismsConfig(ConfigSection):
    """The target `mechanisms`. Its probes, erasers and autoencoders are fitted on the series of the section `probe`."""

    parameter: str = "WC"
    """The code of the parameter to study. Its law must be in `laws`."""
    state_matched: bool = True
    """Whether both series of a pair have the same state at the last context step."""
    pair_count: SampleCount = 256
    """The number of pairs that probes and erasures are scored on."""
    patching_pair_count: PositiveInt = 16
    """The number of pairs of a patching map."""
    pair_fractions: dict[str, Annotated[float, Field(gt=0, le=1)]] = {}
    """By model name, the fraction of both numbers of pairs that a slow model gets, such as {chronos-2: 0.125}."""
    random_count: PositiveInt = 3
    """The number of random erasers per layer in each control."""
    by: Literal["token", "head"] = "token"
    """A cell of the patching map: one token of a block's output, or one attention head."""
    method: Literal["exact", "gradient", "both"] = "both"
    """How the patching map is computed: exact, gradient for the approximation, or both."""
    site: Annotated[str | None, NULLABLE] = None
    """The site of the autoencoder. With null, it is the output of each model's middle block."""
    feature_count: Annotated[PositiveInt | None, NULLABLE] = None
    """The number of the autoencoder's features. With null, it is 4 times the site's width."""
    k: PositiveInt = 16
    """The maximum number of active features per token."""
    step_count: PositiveInt = 2000
    """The number of the autoencoder's training steps, of 256 tokens each."""


class MechanismsSettings(LawSettings):
    """The common settings, and the sections `probe` and `mechanisms`."""

    mechanisms: MechanismsConfig = MechanismsConfig()
