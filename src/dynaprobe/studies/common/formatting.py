"""Formats estimates and lists as text."""

from collections.abc import Iterable, Mapping
from math import isnan
from typing import NamedTuple

lazy import xarray as xr

lazy from dynaprobe.stats.intervals import INTERVAL_SUFFIXES

WORSE_THAN_NO_CHANGE = "further from the true one than no change would be"


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    @classmethod
    def from_dataset(cls, cell: xr.Dataset, name: str) -> Estimate:
        return cls(*(float(cell[name + end]) for end in INTERVAL_SUFFIXES))

    @property
    def point(self) -> str:
        return "undefined" if isnan(self.value) else self._format_number(self.value)

    @property
    def interval(self) -> str:
        return (
            "" if isnan(self.low) else f"[{self._format_number(self.low)}, {self._format_number(self.high)}]"
        )

    @property
    def side(self) -> str:
        """For a difference, the side of 0 on which the entire interval lies."""
        if isnan(self.low):
            return "unknown"
        return "higher" if self.low > 0 else "lower" if self.high < 0 else "unclear"

    def _format_number(self, number: float) -> str:
        # A small but clear difference must not read as 0.00.
        return f"{number:z.{4 if 5e-5 < abs(self.value) < 5e-3 and self.low * self.high > 0 else 2}f}"

    def __str__(self) -> str:
        return f"{self.point} {self.interval}".strip()


def join_words(items: Iterable[str]) -> str:
    *first, last = list(items) or [""]
    return f"{', '.join(first)} and {last}" if first else last


def group_by_answer(answers: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the labels that have each answer."""
    groups: dict[str, list[str]] = {}
    for label, answer in answers.items():
        groups.setdefault(answer, []).append(label)
    return groups


def list_reasons(table: xr.Dataset, name: str) -> list[str]:
    """Return the distinct reasons why the variable `name`, or its interval, is undefined."""
    return [
        text.rstrip(".") for text in dict.fromkeys(table[f"{name}_reason"].values.ravel().tolist()) if text
    ]
