"""The settings of the injection study."""

from dynaprobe.core.config import ConfigSection, PositiveFloats, SampleCount
from dynaprobe.studies.common.config import CommonSettings


class InjectionConfig(ConfigSection):
    """Injection of trends and sinusoids into real series."""

    strengths: PositiveFloats = [0.25, 0.5, 1.0]
    """The RMS of the added component, in standard deviations of the context."""
    train: SampleCount = 1024
    """The number of windows per data set that the probe is fitted on."""
    validation: SampleCount = 256
    """The number of windows that select the probe's layer and penalty."""
    test: SampleCount = 256
    """The number of windows that are scored."""
    span_channels: bool = True
    """Whether intervals resample blocks of time across all channels. Use false only for independent channels."""
    probes: bool = True
    """With false, no probes are fitted, and figure 7 takes its gains from the audit, whose lengths fit each data set.
    `dynaprobe audit` sets this from --probes."""


class InjectionSettings(CommonSettings):
    """The common settings, and the section `injection`."""

    injection: InjectionConfig = InjectionConfig()


def list_dataset_settings(name: str) -> tuple[str, ...]:
    """Return the keys of the settings that the dataset `name`, which is "probe" or "pairs", depends on."""
    training_keys = ["injection.train", "injection.validation"] if name == "probe" else []
    return ("seed", "context", "horizon", "injection.strengths", *training_keys, "injection.test")
