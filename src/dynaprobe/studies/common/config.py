"""The settings that more than one study reads."""

from typing import Annotated, Literal

from pydantic import Field

from dynaprobe.core.config import NULLABLE, ConfigSection, Sources, Strings
from dynaprobe.laws.catalogue import BUILTIN_LAWS
from dynaprobe.series.io.config import PanelConfig, ReadingConfig
from dynaprobe.studies.common.thresholds import Thresholds


class TotemConfig(ConfigSection):
    """The model totem, which is trained on the training splits of `datasets`."""

    steps: Annotated[int, Field(ge=1, le=1_000_000)] = 2000
    """The number of training steps, of 64 windows each."""


class BootstrapConfig(ConfigSection):
    """Confidence intervals."""

    draws: Annotated[int, Field(ge=20, le=10_000)] = 1000
    """The number of resamples for each 95% interval."""


class CommonSettings(ConfigSection):
    """The top-level settings. Each study extends this class by its own sections."""

    models: Sources = ["ttm-r2", "chronos-bolt-tiny"]
    """Model names (see `dynaprobe models`), hub ids, checkpoint directories, or file.py:function. Append
    @revision to pin a hub revision, and write {my-name: source} to choose a model's name."""
    laws: Annotated[Strings, Field(min_length=1)] = list(BUILTIN_LAWS)
    """Law codes (see `dynaprobe laws`), or file.py:object. Figure 6 shows SS, TW and FD if they are listed."""
    datasets: Sources = ["ETTh1", "Electricity", "Weather"]
    """Public data sets, or paths of your own files. Write {my-name: path} to choose a data set's name."""
    data_dir: Annotated[str | None, NULLABLE] = None
    """A directory that holds ETTh1.csv, electricity.csv and weather.csv. With null, they are downloaded."""
    seed: Annotated[int, Field(ge=0)] = 0
    """The seed of all random streams."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """The device that runs the models: auto, cpu or cuda."""
    max_intermediates: Annotated[Annotated[int, Field(ge=1)] | None, NULLABLE] = None
    """With a number, the files in results/features/ and results/directions/ are deleted after use, and at most this
    many sets of them are on disk at a time. A set is one model's features, or its directions for one law. With null,
    they are kept for later runs."""
    context: Annotated[int, Field(ge=16, le=16_384)] = 512
    """The number of time steps that a model receives."""
    # Below 4 steps, a centered response has too few dimensions for its pair gain to have a variance.
    horizon: Annotated[int, Field(ge=4, le=1024)] = 64
    """The number of time steps that a model forecasts."""
    ranges: dict[str, tuple[float, float]] = {}
    """Parameter ranges that replace the laws' defaults, such as {SC: [0.02, 0.1]}. Results depend on them."""
    reading: ReadingConfig = ReadingConfig()
    panel: PanelConfig = PanelConfig()
    totem: TotemConfig = TotemConfig()
    bootstrap: BootstrapConfig = BootstrapConfig()
    findings: Thresholds = Thresholds()
