"""The wildcards that Snakemake passes to input, params and resource functions."""

from typing import Protocol


class Wildcards(Protocol):
    """The values of a job's wildcards, as attributes."""

    def __getattr__(self, name: str) -> str: ...

    def get(self, name: str, default: str, /) -> str: ...


def strip_variant(wildcard: str) -> str:
    """Return the key of a model without "+random", or the code of a law without "+wide"."""
    return wildcard.partition("+")[0]
