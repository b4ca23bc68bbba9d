"""Reads config.yaml and the files of --configfile, and names the file that an invalid setting comes from."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.pipeline.config import parse_settings
from dynaprobe.pipeline.plan import Plan

type Values = Mapping[str, Any]


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML keeps the last value of a repeated key without a message."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        first_lines: dict[str, int] = {}
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                line = key.start_mark.line + 1
                if key.value in first_lines:
                    raise yaml.YAMLError(
                        f'the key "{key.value}" is on line {first_lines[key.value]} and again on line {line}'
                    )
                first_lines[key.value] = line
        return super().construct_mapping(node, deep)


def read_settings_file(path: Path) -> Values:
    """Return the mapping in a YAML or JSON file. A file that is empty, or has only comments, sets nothing."""
    remedy = "Correct it, or move it away and run `dynaprobe init`."
    try:
        values = yaml.load(path.read_bytes(), _UniqueKeyLoader)
    except (OSError, yaml.YAMLError) as error:
        cause = " ".join(str(error).replace('in "<byte string>", ', "at ").split())
        raise DynaprobeError(f"Cannot read {path} ({cause}). {remedy}") from error
    if not isinstance(values, dict | None):
        raise DynaprobeError(f'{path} must hold settings, such as "seed: 0". {remedy}')
    return values or {}


def merge_settings(*layers: Values) -> dict[str, Any]:
    """Merge mappings of settings. A later one overrides single keys of an earlier one's sections."""
    merged: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            is_section = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
            merged[key] = merge_settings(merged[key], value) if is_section else value
    return merged


def load_plan(files: Sequence[Path], overrides: Values) -> Plan:
    """Return the plan for the settings in `files`, in ascending precedence, with `overrides` on top of them."""
    values_by_file = {file: read_settings_file(file) for file in files}
    try:
        return Plan(parse_settings(merge_settings(*values_by_file.values(), overrides)))
    except DynaprobeError as error:
        for file, values in reversed(values_by_file.items()):
            if _get_error_message(values) == str(error):
                raise DynaprobeError(f"In {file}: {error}") from error
        raise


def _get_error_message(values: Values) -> str | None:
    try:
        Plan(parse_settings(values))
    except DynaprobeError as error:
        return str(error)
    return None
