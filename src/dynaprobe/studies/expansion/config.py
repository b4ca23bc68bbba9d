"""The settings of the concept–residual expansion study."""

from typing import Annotated, Literal

from pydantic import Field

from dynaprobe.core.config import WRAP_IN_LIST, ConfigSection, PositiveFloat
from dynaprobe.studies.common.config import CommonSettings
from dynaprobe.studies.expansion.names import Residual

Recipe = Literal["plain", "block", "refit", "block+refit", "l1", "block+l1", "refit+l1", "block+refit+l1"]
ModelSetting = str | Annotated[dict[str, str], Field(min_length=1, max_length=1)]


class ExpansionConfig(ConfigSection):
    """The concept–residual expansion study: results/expansion.pdf. See docs/guides/expansion.md."""

    encoder: ModelSetting = "chronos-bolt-tiny"
    """The frozen model. It must accept windows of `window` steps."""
    other_encoders: Annotated[list[ModelSetting], WRAP_IN_LIST] = ["chronos-bolt-small"]
    """Further frozen models, which only results/expansion/encoders.pdf uses."""
    fine_tune: bool = True
    """Whether to fine-tune `tuned_model`. Without it, the criterion that compares costs is not measured."""
    tuned_model: ModelSetting = "chronos-bolt-tiny"
    """The model that is fine-tuned as the baseline for cost and robustness."""
    tuning_steps: Annotated[int, Field(ge=4, le=100_000)] = 100
    """The number of fine-tuning steps, of 32 windows each."""
    # Fewer than 5 seeds give no usable interval.
    seeds: Annotated[int, Field(ge=5, le=100)] = 5
    """The number of seeds. Each redraws the training, validation and refit windows, and the random heads."""
    window: Annotated[int, Field(ge=16, le=64)] = 32
    """The number of steps in a window, from 16 to 64."""
    windows: Annotated[int, Field(ge=300, le=20_000)] = 2000
    """The number of windows per synthetic environment. The other tasks' sizes are proportional to it."""
    layers: Annotated[int, Field(ge=1, le=12)] = 4
    """The number of evenly spaced layers, of which validation selects one."""
    residual: Residual = "pca"
    """The transform of r in [f;c;r]: full, pca, whitened, supervised or random."""
    rank: Annotated[int, Field(ge=8, le=256)] = 64
    """The number of columns of a reduced residual."""
    residual_penalty: PositiveFloat = 0.01
    """The ridge penalty per row of the regression from the concepts to the state."""
    recipes: Annotated[list[Recipe], WRAP_IN_LIST, Field(min_length=1)] = [
        "plain",
        "block",
        "refit",
        "block+refit",
    ]
    """The training options to apply to every head. The figures show the first. Combine options in the order
    block+refit+l1."""
    stations: Annotated[list[str], WRAP_IN_LIST, Field(min_length=3)] = [
        *("Aotizhongxin", "Changping", "Dongsi", "Huairou", "Shunyi", "Wanliu", "Dingling", "Tiantan")
    ]
    """The Beijing stations of the air quality task. The last two are held out."""

    @property
    def extra_models(self) -> list[str | dict[str, str]]:
        return [self.encoder, *self.other_encoders, self.tuned_model]


class ExpansionSettings(CommonSettings):
    """The common settings, and the section `expansion`."""

    expansion: ExpansionConfig = ExpansionConfig()
