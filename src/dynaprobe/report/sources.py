"""The tables on disk: their models, data sets and laws, and how they differ from the current settings."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import xarray as xr

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.names import NamedSource
from dynaprobe.core.options import to_keyword_arguments
from dynaprobe.core.store import get_recorded_settings, open_result
from dynaprobe.laws.catalogue import BUILTIN_LAWS, find_law
from dynaprobe.studies.common.formatting import join_words
from dynaprobe.studies.dynamics.findings import Thresholds
from dynaprobe.studies.registry import RESULT_PATHS
from dynaprobe.tables import TABLES, build_table
from dynaprobe.tables.results import Results

NOUNS = {"model": "model", "dataset": "data set", "law": "law"}


@dataclass(frozen=True)
class CurrentRun:
    """The current settings, which the stored tables are compared with.

    Attributes:
        settings: The values by dotted key.
        checkpoints: Each model's checkpoint.
        files: For "model", "dataset" and "law", each name with the files that its results depend on.
        updated_tables: The tables that this run has brought up to date.
        digest_differences: For other tables, a sentence on each digest that is missing or no longer current.
    """

    settings: Mapping[str, Any]
    checkpoints: Mapping[str, str]
    files: Mapping[str, Mapping[str, Sequence[str]]]
    updated_tables: Sequence[str] = ()
    digest_differences: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class StoredTable:
    """A table, with the modification time of its file."""

    name: str
    table: xr.Dataset
    modified: float
    current: CurrentRun

    @property
    def settings(self) -> dict[str, Any]:
        return _flatten_settings(get_recorded_settings(self.table))

    @property
    def thresholds(self) -> Thresholds:
        settings = {**self.current.settings, **self.settings}
        return Thresholds(
            **to_keyword_arguments({k: v for k, v in settings.items() if k.startswith("findings.")})
        )

    @property
    def versions(self) -> dict[str, str]:
        return json.loads(self.table.attrs.get("versions", "{}"))

    def get_labels(self, coordinate: str) -> list[str]:
        if coordinate == "law" and "law" not in self.table.coords:
            coordinate = "parameter_law"
        labels = self.table[coordinate].values.tolist() if coordinate in self.table.coords else []
        return list(dict.fromkeys(labels))

    @property
    def subject(self) -> str:
        laws = self.get_labels("law")
        laws_text = f"the law{'s' * (len(laws) > 1)} {join_words(laws)}" if laws else ""
        return " on ".join(
            filter(
                None,
                [join_words(self.get_labels("model")), join_words(self.get_labels("dataset")), laws_text],
            )
        )

    @property
    def modified_text(self) -> str:
        return f"{datetime.fromtimestamp(self.modified).astimezone():%Y-%m-%d at %H:%M %Z}"

    @cached_property
    def differences(self) -> list[str]:
        """The reasons why this table is not a result of the current settings, if there are any."""
        if self.name in self.current.updated_tables:
            return []
        current = _flatten_settings(self.current.settings)
        return [
            *self._iterate_subject_differences(),
            *self.current.digest_differences.get(self.name, ()),
            *(
                f"{key} was {format_setting(value)}, and is now {format_setting(current[key])}."
                for key, value in self.settings.items()
                if current.get(key, value) != value
            ),
        ]

    def _iterate_subject_differences(self) -> Iterator[str]:
        for dim, noun in NOUNS.items():
            stored_names, current_files = set(self.get_labels(dim)), self.current.files[dim]
            # A table of parameters may show only some of the laws.
            if stored_names - set(current_files) or (
                dim in self.table.dims and set(current_files) - stored_names
            ):
                yield f"The settings now name the {noun}{'s' * (len(current_files) > 1)} {join_words(current_files)}."
            for name, files in current_files.items():
                if name in stored_names and any(
                    path.is_file() and path.stat().st_mtime > self.modified for path in map(Path, files)
                ):
                    yield f"The {noun} {name} has been saved or read again since, and may have changed."
        if "checkpoint" in self.table.coords:
            for model, checkpoint in zip(
                self.get_labels("model"), self.table["checkpoint"].values, strict=True
            ):
                if (current_checkpoint := self.current.checkpoints.get(model, checkpoint)) != checkpoint:
                    yield f"{model} was {checkpoint}, and is now {current_checkpoint}."


class ResultStore:
    """Those tables among `names` that exist in `directory`."""

    def __init__(self, directory: Path, names: Iterable[str], current: CurrentRun) -> None:
        self.directory, self.current = directory, current
        self.sources: dict[str, StoredTable] = {}
        for name in names:
            if (path := directory / f"{name}.nc").is_file():
                with open_result(path) as table:
                    self.sources[name] = StoredTable(name, table.load(), path.stat().st_mtime, current)

    def select_table(self, *names: str) -> StoredTable | None:
        """Return the first of these tables that matches the current settings, or else the newest."""
        candidates = [self.sources[name] for name in names if name in self.sources]
        newest = max(candidates, key=lambda source: source.modified, default=None)
        return next((source for source in candidates if not source.differences), newest)

    def read_figure(self, name: str) -> bytes:
        """Return the table's figure as PNG, or no bytes if it is missing or older than the table."""
        path = self.directory / f"{name}.png"
        is_current = path.is_file() and path.stat().st_mtime >= self.sources[name].modified
        return path.read_bytes() if is_current else b""

    def get_examples(self, name: str, reference: StoredTable) -> StoredTable | None:
        """Return a table of examples. If no current one is stored, build it from the inputs of `reference`."""
        stored = self.sources.get(name)
        return stored if stored and not stored.differences else self._rebuild_table(name, reference) or stored

    def _rebuild_table(self, name: str, reference: StoredTable) -> StoredTable | None:
        models, laws, datasets = map(reference.get_labels, ("model", "law", "dataset"))
        paths = {}
        for kind, model, source in product(TABLES[name].kinds, models, laws + datasets):
            pattern, key = RESULT_PATHS[kind], NamedSource(source, "").key
            path = pattern.format(model=NamedSource(model, "").key, law=source, dataset=key)
            paths[kind, model if "{model}" in pattern else "", source] = self.directory / f"{path}.nc"
        is_unchanged = all(
            path.is_file() and path.stat().st_mtime <= reference.modified for path in paths.values()
        )
        if not is_unchanged or set(laws) - set(BUILTIN_LAWS):
            return None
        try:
            files = {key: open_result(path) for key, path in paths.items()}
        except DynaprobeError:  # A job of this run has deleted the file in order to recompute it.
            return None
        table = build_table(name, Results(files, models, list(map(find_law, laws)), datasets))
        return replace(reference, table=table.assign_attrs(reference.table.attrs))


def format_setting(value: Any) -> str:
    """Format a setting's value as it is written in config.yaml."""
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(format_setting, value))}]"
    if isinstance(value, float):
        return f"{value:g}"
    return value if isinstance(value, str) else json.dumps(value)


def _flatten_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    flattened: dict[str, Any] = {}
    for key, value in settings.items():
        flattened |= (
            {f"{key}.{name}": item for name, item in value.items()}
            if isinstance(value, dict)
            else {key: value}
        )
    return flattened
