"""The TypedDicts of the public calls stay equal to the pydantic models."""

from typing import get_type_hints, is_typeddict

import pytest

from dynaprobe.core.config import ConfigSection
from dynaprobe.studies.common.law_calls import AccessibilitySettings
from dynaprobe.studies.dynamics.config import DynamicsSettings
from dynaprobe.studies.dynamics.options import GeometrySettings, ResponseSettings, SpectrumSettings
from dynaprobe.studies.injection.config import InjectionSettings
from dynaprobe.studies.injection.options import InjectionCallSettings
from dynaprobe.studies.shifts.config import ShiftsSettings
from dynaprobe.studies.shifts.options import ShiftsCallSettings


@pytest.mark.parametrize(
    ("call_settings", "settings_class"),
    [
        (AccessibilitySettings, DynamicsSettings),
        (ResponseSettings, DynamicsSettings),
        (SpectrumSettings, DynamicsSettings),
        (GeometrySettings, DynamicsSettings),
        (InjectionCallSettings, InjectionSettings),
        (ShiftsCallSettings, ShiftsSettings),
    ],
)
def test_each_keyword_is_a_setting_and_each_section_has_all_its_fields(call_settings, settings_class):
    for key, annotation in get_type_hints(call_settings).items():
        default = settings_class.model_fields[key].default
        assert is_typeddict(annotation) == isinstance(default, ConfigSection), key
        if is_typeddict(annotation):
            assert annotation.__optional_keys__ == type(default).model_fields.keys()
