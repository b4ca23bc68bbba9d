"""All settings: the common ones, and the sections of every registered study."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from pydantic import create_model

from dynaprobe.studies.common.config import CommonSettings
from dynaprobe.studies.registry import STUDIES

if TYPE_CHECKING:
    Settings = CommonSettings
else:
    # Pydantic orders the fields from the last base class to the first.
    Settings = create_model("Settings", __base__=tuple(study.settings_class for study in reversed(STUDIES)))


def parse_settings(config: Mapping[str, object]) -> Settings:
    """Validate the contents of config.yaml and --config, and fill in the defaults."""
    return Settings.parse(config)
