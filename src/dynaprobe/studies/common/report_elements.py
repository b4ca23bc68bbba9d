"""The elements of a report section. Every string is plain text, which the template escapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import isnan
from typing import TYPE_CHECKING, NamedTuple

import xarray as xr

from dynaprobe.studies.common.formatting import Estimate

if TYPE_CHECKING:
    from dynaprobe.report.sources import StoredTable


class Finding(NamedTuple):
    subject: str
    lines: Sequence[str]


class Cell(NamedTuple):
    """A table cell. `answer` is a classification such as "yes", which the style sheet may color."""

    text: str
    detail: str = ""
    answer: str = ""

    @classmethod
    def from_estimate(cls, estimate: Estimate, answer: str = "") -> Cell:
        if isnan(estimate.value):
            return cls("–", "not defined")
        return cls(estimate.point, estimate.interval, answer)

    @classmethod
    def from_difference(cls, cell: xr.Dataset, name: str, model: str, base: str) -> Cell:
        """Return the measure `name` of `model` minus that of `base`, with the paired interval."""
        estimate = Estimate.from_dataset(cell.sel(model=model, other_model=base), f"{name}_difference")
        return cls.from_estimate(estimate, estimate.side if estimate.side in ("higher", "lower") else "")


class ReportTable(NamedTuple):
    """A table. The first cell of each row is its label."""

    title: str
    about: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]


class Tile(NamedTuple):
    """A small line plot: SVG paths by role, the y coordinate of 0, and the x coordinate of the forecast start."""

    label: str
    paths: dict[str, str]
    zero: float | None = None
    now: float | None = None


class TileRow(NamedTuple):
    title: str
    detail: str
    tiles: Sequence[Tile]


class Gallery(NamedTuple):
    """Rows of example plots. `key` is the legend, with a label for each role of a line."""

    source: StoredTable
    about: str
    key: dict[str, str]
    strips: Sequence[TileRow]


class CustomContent(NamedTuple):
    """A study's own layout: the templates `path`.html and `path`.css within the package, and their variables."""

    path: str
    variables: Mapping[str, object]


@dataclass(frozen=True)
class ReportSection:
    """`source` is the table that the findings and the grids come from. The page adds the study's figures.

    A section with `content` shows that instead, and opens the page while its results are current.
    """

    source: StoredTable
    question: str
    findings: Sequence[Finding]
    footnotes: Sequence[str] = ()
    grids: Sequence[ReportTable] = ()
    gallery: Gallery | None = None
    content: CustomContent | None = None
