"""What a study registers. The workflow plans with these specs, so they import no numerical library.

A `load_*` field is a function without arguments, such as `lambda: draw_figure1`, that returns a lazily
imported function. The function's module is imported only when a job needs it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import xarray as xr

    from dynaprobe.plotting.page import Page
    from dynaprobe.report.sources import ResultStore
    from dynaprobe.studies.common.config import CommonSettings
    from dynaprobe.studies.common.report_elements import ReportSection


@dataclass(frozen=True)
class TableSpec:
    """A table that the shared rule `aggregate_table` builds from per-model results.

    Attributes:
        load_builder: Returns the function that builds the table from a `Results` object.
        kinds: The kinds of result that the table reads, which are keys of `Study.result_paths`.
        settings: The settings that the function takes as keyword arguments.
    """

    load_builder: Callable[[], Callable[..., xr.Dataset]]
    kinds: tuple[str, ...]
    settings: tuple[str, ...] = ()


@dataclass(frozen=True)
class FigureSpec:
    """The figure `results/NAME.pdf`, which is drawn from the table `results/NAME.nc` alone.

    Attributes:
        load_drawer: Returns the function that draws the table on a page.
        caption: The text under the figure in the report.
    """

    load_drawer: Callable[[], Callable[[Page, xr.Dataset], None]]
    caption: str


@dataclass(frozen=True, kw_only=True, repr=False)
class Study:
    """A study's entry in the registry.

    Attributes:
        name: The name of its package, and of its rules file `rules/NAME.smk`.
        title: The heading of its section in the report.
        command: The command that the report suggests when the study has no results.
        settings_class: The common settings, extended by the study's sections.
        load_section_builder: Returns the function that builds its report section from the tables on disk.
        figures: Its figures, by name.
        tables: The tables that `aggregate_table` builds, by name. The study's own rules write all others.
        result_paths: The path pattern below `results/` of each kind of result that those tables read.
        result_drawers: For `plot_result`: by the `kind` of a result of its Python API, a function like `load_drawer`.
        other_tables: The tables for the report that have no figure, and that the study's own rules write.
    """

    name: str
    title: str
    command: str
    settings_class: type[CommonSettings]
    load_section_builder: Callable[[], Callable[[ResultStore], ReportSection | None]]
    figures: Mapping[str, FigureSpec]
    tables: Mapping[str, TableSpec] = field(default_factory=dict)
    result_paths: Mapping[str, str] = field(default_factory=dict)
    result_drawers: Mapping[str, Callable[[], Callable[[Page, xr.Dataset], None]]] = field(
        default_factory=dict
    )
    other_tables: tuple[str, ...] = ()

    @property
    def table_names(self) -> list[str]:
        """The names of all tables of the study, whichever rule writes them."""
        return [*{**self.tables, **self.figures}, *self.other_tables]

    @property
    def directory(self) -> Path:
        """The directory of the study's package."""
        return Path(__file__).parents[1] / self.name

    def __repr__(self) -> str:
        return f"Study({self.name!r})"
