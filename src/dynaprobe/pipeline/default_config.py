"""Generates config.yaml from the settings: `python -m dynaprobe.pipeline.default_config > config.yaml`."""

import textwrap
from collections.abc import Iterator

import yaml

from dynaprobe.core.config import ConfigSection
from dynaprobe.pipeline.config import Settings

LINE_WIDTH = 120
HEADER = (
    "# All settings, with their defaults. Edit them here, or override them on the command line:\n"
    "#   --config 'models=[chronos-2]' 'probe={train: 512}'\n"
)


def render_default_config() -> str:
    """Return the text of config.yaml, with each setting's description above its default."""
    return "\n".join([HEADER, *_render_section(Settings(), indent="")]) + "\n"


def _render_section(section: ConfigSection, indent: str) -> Iterator[str]:
    values = section.model_dump(mode="json")
    for name, field in type(section).model_fields.items():
        if isinstance(subsection := getattr(section, name), ConfigSection):
            yield from ["", *_render_comment(subsection.__doc__, indent), f"{indent}{name}:"]
            yield from _render_section(subsection, indent + "  ")
        else:
            yield from _render_comment(field.description, indent)
            value = yaml.safe_dump([values[name]], default_flow_style=True, width=1000).strip()[1:-1]
            yield f"{indent}{name}: {value}"


def _render_comment(text: str | None, indent: str) -> list[str]:
    prefix = f"{indent}# "
    return textwrap.wrap(
        " ".join((text or "").split()), LINE_WIDTH, initial_indent=prefix, subsequent_indent=prefix
    )


if __name__ == "__main__":
    print(render_default_config(), end="")
