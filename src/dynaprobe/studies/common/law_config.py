"""The settings of the studies that fit probes on a law's series."""

from dynaprobe.core.config import ConfigSection, SampleCount
from dynaprobe.studies.common.config import CommonSettings


class ProbeConfig(ConfigSection):
    """Accessibility: the number of series per law in each split of a probe."""

    train: SampleCount = 1024
    """The series that the probe is fitted on."""
    validation: SampleCount = 256
    """The series that select the layer and the penalty."""
    test: SampleCount = 512
    """The series that are scored."""


class LawSettings(CommonSettings):
    """The common settings, and the section `probe`."""

    probe: ProbeConfig = ProbeConfig()
