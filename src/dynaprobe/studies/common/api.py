"""Validates the settings of a Python API call, loads its model, and records both in the result."""

import json
import os
from collections.abc import Collection, Mapping
from typing import Any, Literal, TypedDict

lazy import xarray as xr

from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.core.options import to_keyword_arguments
from dynaprobe.models.forecaster import Forecaster
from dynaprobe.models.loading import load_model
from dynaprobe.studies.common.config import CommonSettings

type ModelSource = Forecaster | str | os.PathLike[str]

WORKFLOW_SETTINGS = ("models", "laws", "datasets", "data_dir")
SCORING_SETTINGS = ("seed", "bootstrap")


class BootstrapOptions(TypedDict, total=False):
    """The fields of `BootstrapConfig`."""

    draws: int


class CommonOptions(TypedDict, total=False):
    """The fields of `CommonSettings` that every call of the main study and the injection study accepts."""

    seed: int
    bootstrap: BootstrapOptions
    device: Literal["auto", "cpu", "cuda"]
    horizon: int
    context: int


class CallSettings[SettingsT: CommonSettings]:
    """The validated settings of one call. It records the values that the call reads.

    Attributes:
        parsed: The settings, with defaults for those that the caller omitted.
        recorded: The values that have been read, by dotted key.
    """

    def __init__(
        self, settings_class: type[SettingsT], values: Mapping[str, object], accepted: Collection[str]
    ) -> None:
        """Parse `values`, and reject each key that is not in `accepted`."""
        for key in sorted(values.keys() - accepted):
            if key in WORKFLOW_SETTINGS:
                raise DynaprobeError(
                    f'"{key}" is a setting of the workflow. Pass the model and the series as arguments instead.'
                )
            if key not in settings_class.model_fields:
                raise build_unknown_name_error("setting", key, sorted(accepted))
            raise DynaprobeError(
                f'"{key}" would have no effect on this call. Remove it; the call accepts {", ".join(sorted(accepted))}.'
            )
        self.parsed = settings_class.parse(values)
        self.recorded: dict[str, object] = {}

    def read_arguments(self, *keys: str) -> dict[str, Any]:
        """Return the settings with these dotted keys as keyword arguments, and record them."""
        values = self.parsed.select_values(*keys)
        self.recorded |= values
        return to_keyword_arguments(values)

    def resolve_model(
        self,
        source: ModelSource,
        positions: Literal["read", "all"] | None = None,
        frequency: str | None = None,
    ) -> Forecaster:
        """Load `source` unless it is a loaded model, to which `device` and `positions` cannot be applied."""
        if not isinstance(source, Forecaster):
            return load_model(source, self.parsed.device, positions=positions or "read", frequency=frequency)
        if positions or "device" in self.parsed.model_fields_set:
            raise DynaprobeError('This model is already loaded. Pass "device" and "positions" to load_model.')
        return source

    def attach_provenance(self, result: xr.Dataset, model: Forecaster) -> xr.Dataset:
        """Return `result` with the model's name and revision, and the recorded settings, as attributes."""
        return result.assign_attrs(
            model=model.name, revision=model.revision, settings=json.dumps(self.recorded)
        )
