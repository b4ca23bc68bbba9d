"""Select a subset of a model's layers."""

from collections.abc import Sequence
from typing import Literal

import numpy as np


def select_last_layers(layers: Sequence[str], count: int | Literal["all"]) -> list[str]:
    """Return the last `count` layers."""
    return list(layers if count == "all" else layers[-count:])


def select_evenly_spaced_layers(layers: Sequence[str], count: int | Literal["all"]) -> list[str]:
    """Return `count` evenly spaced layers, which always include the last one."""
    if count == "all" or count >= len(layers):
        return list(layers)
    return [layers[index] for index in np.linspace(len(layers) - 1, 0, count).round().astype(int)[::-1]]
