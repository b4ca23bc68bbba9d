"""The settings of the main study."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from dynaprobe.core.config import (
    NULLABLE,
    WRAP_IN_LIST,
    ConfigSection,
    LayerCount,
    PositiveFloat,
    PositiveInt,
    SampleCount,
)
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.studies.common.law_config import LawSettings
lazy from dynaprobe.laws.law import Law

STEP_PLACEHOLDER = "{step}"
SPECTRUM_KEYS = ("seed", "bootstrap", "context", "horizon", "spectrum")

Periods = Annotated[
    list[Annotated[float, Field(ge=3, allow_inf_nan=False)]], WRAP_IN_LIST, Field(min_length=1)
]


class PairsConfig(ConfigSection):
    """Response: the matched pairs of each law."""

    count: SampleCount = 256
    """The number of pairs."""
    noisy_count: SampleCount = 1024
    """The number of pairs for AR, RW and SS, whose responses are noisy."""
    futures: Annotated[int, Field(ge=0, le=4096)] = 64
    """The number of resampled futures that each pair's gain is averaged over, for AR, SA and SS."""
    matched_count: Annotated[SampleCount | None, NULLABLE] = None
    """The number of state-matched pairs. With null, it equals `count`."""


class SpectrumConfig(ConfigSection):
    """The response spectrum: accessibility and response against the period of a sinusoid."""

    periods: Annotated[Periods | None, NULLABLE] = None
    """The periods in steps, from 3 to `context`. With null, there are four per octave, from 4 to `context`."""
    count: SampleCount = 64
    """The number of matched pairs per period, and of state-matched pairs."""
    train: SampleCount = 128
    """The number of series per period that the probe is fitted on."""
    validation: SampleCount = 32
    """The number of series that select the probe's layer and penalty."""
    test: SampleCount = 64
    """The number of series that the probe is scored on."""


class GeometryConfig(ConfigSection):
    """Jacobian inversion and edits."""

    discovery: SampleCount = 1024
    """The number of pairs per law that the subspace and the readout are fitted on."""
    selection: SampleCount = 128
    """The number of pairs that select the penalty, the layer and the rank."""
    evaluation: SampleCount = 128
    """The number of pairs that are scored."""
    step: Literal["small", "middle", "large"] = "middle"
    """The parameter difference within a pair: small, middle or large."""
    positions: Literal["read", "all"] = "read"
    """The tokens to edit: "read" for those that the forecast is read from, or "all"."""
    damping: PositiveFloat = 1e-3
    """The damping of the inversion, as a fraction of the mean diagonal of J·Jᵀ."""
    alpha: PositiveFloat = 1.0
    """The size of an edit, as a multiple of its direction."""
    ranks: Annotated[list[PositiveInt], WRAP_IN_LIST, Field(min_length=1)] = [8, 32, 128]
    """The candidate ranks of the subspace that the readout predicts."""
    readout_layers: LayerCount = 4
    """The number of final layers that an edit is fitted at, or "all"."""
    profile_layers: LayerCount = 6
    """The number of evenly spaced layers in the layer profile, or "all"."""
    profile_discovery: SampleCount = 256
    """The number of discovery pairs that the layer profile uses."""
    profile_evaluation: SampleCount = 64
    """The number of evaluation pairs that the layer profile uses."""
    chunk: SampleCount = 1024
    """The number of series per Jacobian job. A change recomputes the directions, with the same values."""


class CheckpointSweepConfig(ConfigSection):
    """Accessibility and response over training steps: results/checkpoint_sweep.pdf."""

    source: Annotated[str | None, NULLABLE] = None
    """A model in which {step} stands for the training step, such as "train.py:build(step={step})",
    "runs/checkpoint-{step}" or "owner/model@step{step}"."""
    steps: Annotated[list[Annotated[int, Field(ge=0)]], WRAP_IN_LIST] = []
    """The training steps to measure."""

    @model_validator(mode="after")
    def validate_source(self) -> Self:
        if self.source is not None and STEP_PLACEHOLDER not in self.source:
            raise DynaprobeError(
                f'"checkpoint_sweep.source" is "{self.source}", which would give the same model at every step. '
                f"Write {STEP_PLACEHOLDER} where the training step belongs."
            )
        return self

    @property
    def sources_by_step(self) -> dict[int, str]:
        """The source of each checkpoint, in increasing order of steps."""
        if self.source is None:
            return {}
        return {step: self.source.replace(STEP_PLACEHOLDER, str(step)) for step in sorted(self.steps)}

    @property
    def extra_models(self) -> list[str | dict[str, str]]:
        return [{f"sweep-step-{step}": source} for step, source in self.sources_by_step.items()]


class DynamicsSettings(LawSettings):
    """The common settings, and the sections of the main study."""

    pairs: PairsConfig = PairsConfig()
    spectrum: SpectrumConfig = SpectrumConfig()
    geometry: GeometryConfig = GeometryConfig()
    checkpoint_sweep: CheckpointSweepConfig = CheckpointSweepConfig()

    @property
    def matched_pair_keys(self) -> tuple[str, ...]:
        """The keys of the settings that a law's state-matched pairs depend on."""
        return (
            "seed",
            "context",
            "horizon",
            "pairs.matched_count" if self.pairs.matched_count else "pairs.count",
        )


def list_dataset_settings(law: Law, name: str) -> tuple[str, ...]:
    """Return the keys of the settings that the law's dataset `name` depends on."""
    keys_by_dataset = {
        "probe": ["probe"],
        "pairs": ["pairs.noisy_count" if law.noisy_response else "pairs.count", "pairs.futures"],
        "geometry": ["geometry.discovery", "geometry.selection", "geometry.evaluation", "geometry.step"],
        "discovery": ["geometry.discovery", "geometry.step"],
    }
    return ("seed", "context", "horizon", *keys_by_dataset[name])
