"""Resolves the law and the settings that the study's Python calls share."""

from collections.abc import Mapping

import xarray as xr

from dynaprobe.laws.banks import generate_law_dataset
from dynaprobe.models.forecaster import Forecaster
from dynaprobe.studies.common.law_calls import LawCallSettings, LawOrSeries
from dynaprobe.studies.dynamics.config import DynamicsSettings, list_dataset_settings


class LawCall(LawCallSettings[DynamicsSettings]):
    """The settings and the series of one call. `law` is None if the series are the user's arrays."""

    def __init__(self, series: LawOrSeries, settings: Mapping[str, object], accepted: frozenset[str]) -> None:
        super().__init__(DynamicsSettings, series, settings, accepted)

    def generate_series(self, model: Forecaster, name: str) -> xr.Dataset:
        """Return the law's dataset `name`, if `model` accepts its lengths."""
        law = self.read_law(model)
        return generate_law_dataset(law, name, **self.read_arguments(*list_dataset_settings(law, name)))
