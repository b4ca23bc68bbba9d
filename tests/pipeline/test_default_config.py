from pathlib import Path

from dynaprobe.core.config import ConfigSection
from dynaprobe.pipeline.config import Settings
from dynaprobe.pipeline.default_config import render_default_config


def iterate_fields(section):
    for name, field in type(section).model_fields.items():
        if isinstance(subsection := getattr(section, name), ConfigSection):
            yield from iterate_fields(subsection)
        else:
            yield name, field


def test_config_yaml_is_generated_from_the_settings():
    assert (Path(__file__).parents[2] / "config.yaml").read_text() == render_default_config()


def test_every_setting_has_a_description():
    fields = list(iterate_fields(Settings()))
    assert len(fields) > 80
    assert not [name for name, field in fields if not field.description]
