"""The section "concepts" of the settings."""

from typing import Annotated, Literal

from pydantic import Field

from dynaprobe.core.config import NULLABLE, WRAP_IN_LIST, ConfigSection, PositiveFloat, PositiveInt, Strings
from dynaprobe.studies.common.config import CommonSettings
from dynaprobe.studies.concepts.design import Size, Weight

OptionalString = Annotated[str | None, NULLABLE]
Sizes = Annotated[list[Size], WRAP_IN_LIST]


class ConceptsConfig(ConfigSection):
    """The concept forecasting study."""

    stations: Annotated[Strings, Field(min_length=1)] = ["Aotizhongxin"]
    """Beijing stations, or names from `datasets`. "NAME without COLUMN" omits a covariate. The published grid is
    [Aotizhongxin, Dingling, Tiantan, ETTh1, Aotizhongxin without PM10] with 3 seeds."""
    targets: dict[str, str] = {"ETTh1": "OT"}
    """The column to forecast, by table name. At the Beijing stations, the default is PM2.5."""
    seeds: Annotated[int, Field(ge=1, le=20)] = 1
    """The number of trainings per station and setting, with consecutive seeds from `seed`."""
    lookback: Annotated[int, Field(ge=2, le=1024)] = 96
    """The number of time steps that the forecaster receives."""
    horizon: Size = 96
    """The number of time steps that it forecasts."""
    stride: Annotated[PositiveInt | None, NULLABLE] = None
    """The number of steps between windows. With null, it is the paper's 6 for public data, and as in
    `dynaprobe concepts fit` for your files."""
    split: Literal["test", "validation"] = "test"
    """The split that is scored: test, or validation while you are changing a design."""
    design: Literal["ours", "paper"] = "ours"
    """The architecture and its training: ours or paper."""
    sub_windows: Annotated[Size | None, NULLABLE] = None
    """The number of equally long sub-windows of the horizon. With null, it is the design's, or one per step for daily
    or slower data."""
    alpha: Annotated[Weight | None, NULLABLE] = None
    """The penalty on the residual channel. With null, it is the design's."""
    epochs: Annotated[Size | None, NULLABLE] = None
    """The number of epochs. With null, it is the design's, or up to 4 times as many for a short file of yours."""
    file: OptionalString = None
    """A concept file. Without `file` and `server`, concepts come from the bundled file (Beijing) or from templates."""
    server: OptionalString = None
    """An OpenAI-compatible address, such as http://localhost:8000/v1. Its key is read from DYNAPROBE_API_KEY."""
    language_model: OptionalString = None
    """The model's name on that server."""
    about: str = ""
    """A description of the data, for the language model."""
    free_form: bool = False
    """Whether the language model writes its own rules in one reply, as in the paper, which needs a large model.
    Otherwise it chooses among valid rules, in small batches."""
    timeout: PositiveFloat = 600.0
    """The timeout of each request to the server, in seconds."""
    reply_tokens: Annotated[PositiveInt | None, NULLABLE] = None
    """The maximum length of a reply in tokens, including any reasoning. With null, it is the server's."""
    zero_shot: Strings = ["chronos-2"]
    """Pretrained models with covariates that serve as baselines; [] for none."""
    zero_shot_every: Annotated[int, Field(ge=1)] = 15
    """Those models forecast one in this many windows."""
    swept: Annotated[Strings | None, NULLABLE] = None
    """The concepts to sweep in results/concepts/explanation.pdf, besides the one with the largest effect. With
    null, it is calm, if that concept exists."""
    ablated_counts: Sizes = [5, 10, 25, 50]
    """The numbers of sub-window concepts in results/concepts/ablations.pdf, which uses the first station and seed."""
    ablated_alphas: Annotated[list[Weight], WRAP_IN_LIST] = [0.01, 0.1, 1.0]
    """The residual penalties in that figure."""
    ablated_sub_windows: Annotated[Sizes | None, NULLABLE] = None
    """The numbers of sub-windows in that figure. With null, those of 2, 4, 8, 16, 24, 32 and 48 that divide the
    horizon."""

    @property
    def extra_models(self) -> list[str | dict[str, str]]:
        return list(self.zero_shot)


class ConceptsSettings(CommonSettings):
    """The common settings, and the section `concepts`."""

    concepts: ConceptsConfig = ConceptsConfig()
