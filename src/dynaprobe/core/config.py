"""The base class and the field types of the settings."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import ErrorDetails

from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error


def _wrap_in_list(value: object) -> object:
    """Accept a single item where a list is expected."""
    return value if isinstance(value, list | tuple) else [value]


def _parse_null(value: object) -> object:
    """Convert a YAML null, which arrives as a string in the nested values of Snakemake's --config."""
    return None if value in ("", "null", "None", "~") else value


NULLABLE = BeforeValidator(_parse_null)
WRAP_IN_LIST = BeforeValidator(_wrap_in_list)
Strings = Annotated[list[str], WRAP_IN_LIST]
PositiveFloat = Annotated[float, Field(gt=0, allow_inf_nan=False)]
PositiveFloats = Annotated[list[PositiveFloat], WRAP_IN_LIST, Field(min_length=1)]
SampleCount = Annotated[int, Field(ge=4, le=100_000)]
PositiveInt = Annotated[int, Field(ge=1)]
LayerCount = PositiveInt | Literal["all"]
Sources = Annotated[list[str | dict[str, str]], WRAP_IN_LIST, Field(min_length=1)]


class ConfigSection(BaseModel):
    """A group of settings. The docstring under each field is its description in config.yaml."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True
    )

    @property
    def extra_models(self) -> list[str | dict[str, str]]:
        """The models that this section's study loads, whether or not the setting `models` lists them."""
        return []

    @classmethod
    def parse(cls, values: Mapping[str, object], prefix: str = "") -> Self:
        """Validate `values`, and raise a DynaprobeError for the first invalid one. `prefix` precedes its key."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise _convert_error(cls, error.errors()[0], prefix) from None

    def select_values(self, *keys: str) -> dict[str, Any]:
        """Return the settings with these dotted keys. The key of a section selects all of its settings."""
        values: dict[str, Any] = {}
        for name, value in self.model_dump(mode="json").items():
            if isinstance(getattr(self, name), ConfigSection):
                values |= {f"{name}.{key}": item for key, item in value.items()}
            else:
                values[name] = value
        return {
            key: values[key]
            for selector in keys
            for key in values
            if selector in (key, key.partition(".")[0])
        }


def _convert_error(section: type[ConfigSection], details: ErrorDetails, prefix: str) -> DynaprobeError:
    if isinstance(cause := details.get("ctx", {}).get("error"), DynaprobeError):
        return cause
    path = list(map(str, details["loc"]))
    if len(path) > 1 and isinstance(default := section.model_fields[path[0]].default, ConfigSection):
        section, prefix = type(default), f"{path.pop(0)}."
    key = prefix + path[0]
    if details["type"] == "extra_forbidden":
        return build_unknown_name_error("setting", key, (prefix + name for name in section.model_fields))
    if details["type"] == "literal_error":
        return build_unknown_name_error(
            key, details["input"], re.findall("'(.+?)'", details["ctx"]["expected"])
        )
    expected = re.sub(r" or instance of \w+|, unable to parse.*", "", details["msg"])
    return DynaprobeError(f'The setting "{key}" cannot be {details["input"]!r}. {expected}.')
