"""The settings and the law of a Python call that takes a law or the user's series."""

from collections.abc import Mapping
from typing import TypedDict

from numpy.typing import ArrayLike

from dynaprobe.laws.catalogue import check_range_codes, find_law
from dynaprobe.laws.law import Law
from dynaprobe.models.forecaster import Forecaster
from dynaprobe.studies.common.api import CallSettings, CommonOptions
from dynaprobe.studies.common.law_config import LawSettings

type LawOrSeries = Law | str | ArrayLike

# These settings describe generated series, so a call on the user's arrays rejects them.
LAW_ONLY_SETTINGS = {"context", "ranges", "pairs"}


class ProbeOptions(TypedDict, total=False):
    """The fields of `ProbeConfig`."""

    train: int
    validation: int
    test: int


class LawOptions(CommonOptions, total=False):
    """The settings of every call on a law."""

    ranges: Mapping[str, tuple[float, float] | list[float]]


class AccessibilitySettings(LawOptions, total=False):
    """The settings of a call that fits a probe."""

    probe: ProbeOptions


class LawCallSettings[SettingsT: LawSettings](CallSettings[SettingsT]):
    """The settings and the series of one call. `law` is None if the series are the user's arrays."""

    def __init__(
        self,
        settings_class: type[SettingsT],
        series: LawOrSeries,
        settings: Mapping[str, object],
        accepted: frozenset[str],
    ) -> None:
        law = find_law(series) if isinstance(series, str) else series if isinstance(series, Law) else None
        super().__init__(settings_class, settings, accepted if law else accepted - LAW_ONLY_SETTINGS)
        if law:
            check_range_codes(self.parsed.ranges, [law])
        self.law, self.series = law and law.with_ranges(self.parsed.ranges), series

    def read_law(self, model: Forecaster) -> Law:
        """Return the law and record its ranges, if `model` accepts the lengths of its series."""
        assert self.law is not None
        model.limits.validate_lengths(model.name, self.parsed.context, self.parsed.horizon)
        self.recorded["ranges"] = {
            parameter.code: [parameter.low, parameter.high] for parameter in self.law.parameters
        }
        return self.law
