"""Converts settings to keyword arguments. It is separate from `config`, so that jobs need not import pydantic."""

from collections.abc import Mapping
from typing import Any


def to_keyword_arguments(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings under the last component of their dotted keys."""
    return {key.rpartition(".")[2]: value for key, value in settings.items()}
