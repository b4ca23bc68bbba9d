"""Puts the studies' sections and figures on one page."""

import base64
import hashlib
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from dynaprobe.core.store import replace_atomically
from dynaprobe.report.sources import CurrentRun, ResultStore, StoredTable, format_setting
from dynaprobe.studies.common import tiles
from dynaprobe.studies.common.report_elements import CustomContent, ReportSection
from dynaprobe.studies.common.spec import Study
from dynaprobe.studies.registry import STUDIES

PACKAGE_DIRECTORY = Path(__file__).parents[1]


@dataclass(frozen=True)
class Figure:
    """A table's figure. `png` is empty if the table has not been drawn."""

    source: StoredTable
    caption: str
    png: bytes

    @property
    def in_appendix(self) -> bool:
        return self.source.name.startswith("appendix/")

    @property
    def title(self) -> str:
        return (
            self.source.name.removeprefix("appendix/")
            .replace("figure", "figure ")
            .replace("_", " ")
            .capitalize()
        )

    @property
    def size(self) -> tuple[int, ...]:
        return struct.unpack(">II", self.png[16:24])

    @property
    def data_url(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


@dataclass(frozen=True)
class Chapter:
    """A study's content on the page. `section` is None if the existing tables give no findings."""

    name: str
    title: str
    command: str
    section: ReportSection | None
    figures: Sequence[Figure]

    @property
    def source(self) -> StoredTable | None:
        return self.section.source if self.section else next((figure.source for figure in self.figures), None)

    @property
    def content(self) -> CustomContent | None:
        return self.section.content if self.section else None

    @property
    def is_outdated(self) -> bool:
        return bool(self.source and self.source.differences)


def write_report(output: str | Path, current: CurrentRun) -> None:
    """Write the report on the tables in the directory of `output`."""
    chapters = [
        _build_chapter(study, ResultStore(Path(output).parent, study.table_names, current))
        for study in STUDIES
    ]
    # Studies with current results come before those with results of earlier settings.
    present = sorted(
        (study for study in chapters if study.source),
        key=lambda study: (study.is_outdated, not study.content),
    )
    script = (PACKAGE_DIRECTORY / "report/page.js").read_text(encoding="utf-8")
    environment = Environment(
        loader=FileSystemLoader(PACKAGE_DIRECTORY),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_setting"] = format_setting

    def render_content(content: CustomContent) -> str:
        return environment.get_template(f"{content.path}.html").render(content.variables)

    page = environment.get_template("report/page.html").render(
        chapters=present,
        render_content=render_content,
        script=script,
        # The content security policy lets only the script with this digest run.
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        absent=[study for study in chapters if not study.source],
        width=tiles.WIDTH,
        height=tiles.HEIGHT,
    )
    with replace_atomically(output) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="replace")


def _build_chapter(study: Study, store: ResultStore) -> Chapter:
    section = study.load_section_builder()(store) if store.sources else None
    figures = [
        Figure(table, study.figures[name].caption, store.read_figure(name))
        for name, table in store.sources.items()
        if name in study.figures
    ]
    return Chapter(study.name, study.title, study.command, section, figures)
