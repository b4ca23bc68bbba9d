"""Find the columns that identify the series of a long table, and check that no other column could.

A table is accounted for if its identifiers and its time distinguish all rows, and if no remaining label column
divides a series into several. A column becomes an identifier only where its name or the order of the rows shows
that it is one. Wherever it could also be a part of the time, or a property of one series, the reader asks.
"""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.cells import encode_cells, sample_cells
from dynaprobe.series.io.label_evidence import (
    has_level_jumps,
    is_calendar_label,
    is_regular_per_label,
    is_stacked,
    is_time_component,
    parse_leniently,
    restarts_at_changes,
)
from dynaprobe.series.io.options import NO_COLUMN, ReadingOptions, validate_column_names
from dynaprobe.series.io.patterns import (
    CALENDAR_NAMES,
    SERIES_ID_NAMES,
    CellKind,
    canonicalize_name,
    format_names,
    is_entity_name,
    is_identifier_name,
    is_target_name,
    is_time_component_name,
    normalize_name,
)
from dynaprobe.series.io.row_keys import RowKeys
from dynaprobe.series.time_axis import TimeAxis

MAX_INSPECTED_ROWS = 200_000
MAX_INSPECTED_COLUMNS = 30
MIN_MEAN_RUN_LENGTH = 3


@dataclass
class LabelColumns:
    """The columns of a table that hold neither the time nor a named value, encoded on first use."""

    table: pd.DataFrame
    kinds: Mapping[str, CellKind]
    options: ReadingOptions
    times: RowKeys | None
    axis: TimeAxis | None
    cache: dict[str, tuple[RowKeys, pd.Series]] = field(default_factory=dict)

    def encode(self, name: str) -> tuple[RowKeys, pd.Series]:
        """Return the rows' keys, and the label of each key."""
        if name not in self.cache:
            codes, labels = encode_cells(self.table[name])
            self.cache[name] = RowKeys(codes, len(labels)), labels
        return self.cache[name]

    def build_series_keys(self, names: Iterable[str]) -> RowKeys:
        keys = [self.encode(name)[0] for name in names]
        return keys[0].combine(keys[1:]) if keys else RowKeys(np.zeros(len(self.table), np.int32), 1)

    def count_duplicates(self, names: Iterable[str]) -> int:
        """Return the number of rows that repeat the time and the `names` of an earlier row."""
        return self.build_series_keys(names).combine([self.times]).count_duplicates() if self.times else 0

    def is_entity(self, name: str) -> bool:
        """Return whether the column's name, or being a level of a MultiIndex, says that it identifies series."""
        levels = self.table.attrs.get("index", ())
        return is_entity_name(name) or (
            len(levels) > 1 and name in levels and not is_time_component_name(name)
        )

    def list_candidates(self, integers: bool) -> list[str]:
        """Return the label columns, or else the other integer columns, that repeat their values."""
        names: list[str] = []
        for name in self.table.columns.difference(self.options.value_columns, sort=False):
            is_label = self.kinds[name] != "number" or self.is_entity(name) or is_identifier_name(name)
            is_label &= canonicalize_name(name) not in CALENDAR_NAMES
            if len(names) == MAX_INSPECTED_COLUMNS:
                break
            if is_label == integers or self.kinds[name] == "missing" or is_target_name(name):
                continue
            cells = sample_cells(self.table[name]) if integers and self.kinds[name] == "number" else []
            is_discrete = all(cell.strip().removesuffix(".0").isdigit() for cell in cells)
            if is_discrete and 1 < self.encode(name)[0].size <= len(self.table) // 2:
                names.append(name)
        return sorted(names, key=lambda name: self.encode(name)[0].size)


def find_id_columns(columns: LabelColumns) -> tuple[list[str], list[str]]:
    """Return the identifier columns, and the subset of them that an option or a conventional name declares."""
    table, options = columns.table, columns.options
    if options.id_column:
        named = [name for name in options.id_column if name != NO_COLUMN]
        return (validate_column_names(named, table.columns, "id_column"),) * 2
    declared = [name for name in table if canonicalize_name(name) in SERIES_ID_NAMES]
    ids = _resolve_duplicates(columns, declared)
    ids = _check_remaining_labels(columns, ids)
    return sorted(ids, key=table.columns.get_loc), declared


def _resolve_duplicates(columns: LabelColumns, declared: list[str]) -> list[str]:
    """Add the columns that distinguish rows with the same time."""
    if not (duplicate_count := columns.count_duplicates(declared)):
        return declared
    labels = [name for name in columns.list_candidates(integers=False) if name not in declared]
    if columns.options.duplicates:
        return [
            *declared,
            *_select_columns(columns, declared, list(filter(columns.is_entity, labels)), duplicate_count)[0],
        ]
    added, remaining_count = _select_columns(columns, declared, labels, duplicate_count)
    tolerance = len(columns.table) / 100
    if remaining_count > tolerance:
        # Integers without a telling name identify series only if the rows are grouped by them.
        grouped = [
            name for name in columns.list_candidates(integers=True) if _is_grouped(columns.encode(name)[0])
        ]
        extended, count = _select_columns(columns, declared, [*labels, *grouped], duplicate_count)
        added = extended if count <= tolerance else added
    inferred = [name for name in added if not columns.is_entity(name)]
    for name in inferred:
        if is_time_component(name, columns.encode(name)[1], columns.kinds[name], columns.axis):
            raise DynaprobeError(
                f'Column "{name}" distinguishes rows with the same time, so it is either a part of the time or an '
                'identifier of series. Add it to "time_column", after the other time columns, or to "id_column".'
            )
    if inferred and remaining_count <= tolerance and _compute_density(columns, [*declared, *added]) < 0.3:
        raise _build_ambiguity_error(
            inferred, "distinguishes rows with the same time, but gives very sparse series"
        )
    return [*declared, *added]


def _select_columns(
    columns: LabelColumns, declared: list[str], candidates: list[str], duplicate_count: int
) -> tuple[list[str], int]:
    """Return a minimal set of `candidates` that removes the most duplicates, and how many duplicates remain."""
    selected: list[str] = []
    while duplicate_count:
        counts = {}
        for name in sorted(
            set(candidates) - set(selected),
            key=lambda name: (not columns.is_entity(name), candidates.index(name)),
        ):
            counts[name] = columns.count_duplicates([*declared, *selected, name])
            if not counts[name]:
                break
        best = min(counts, key=counts.__getitem__, default="")
        if counts.get(best, duplicate_count) == duplicate_count:
            break
        selected, duplicate_count = [*selected, best], counts[best]
    for name in sorted(selected, key=columns.is_entity):
        remaining_names = [other for other in selected if other != name]
        count = columns.count_duplicates([*declared, *remaining_names])
        required_gain = 1.0
        if not columns.is_entity(name):
            # Any varying label, such as the weather, separates a few duplicates by chance.
            minority_count = len(columns.table) - int(np.bincount(columns.encode(name)[0].codes).max())
            required_gain = max(min(3, minority_count), minority_count / 5)
        if count - duplicate_count < required_gain:
            selected, duplicate_count = remaining_names, count
    return selected, duplicate_count


def _is_grouped(keys: RowKeys) -> bool:
    return bool(
        (np.count_nonzero(keys.codes[1:] != keys.codes[:-1]) + 1) * MIN_MEAN_RUN_LENGTH <= len(keys.codes)
    )


def _compute_density(columns: LabelColumns, ids: list[str]) -> float:
    """Return the fraction of the steps between each series' first and last time that have a row."""
    assert columns.times is not None and columns.axis is not None
    series, _ = columns.build_series_keys(ids).renumber()
    first, last = np.full(series.size, columns.times.size, np.int32), np.zeros(series.size, np.int32)
    np.minimum.at(first, series.codes, columns.times.codes)
    np.maximum.at(last, series.codes, columns.times.codes)
    return len(series.codes) / float((last - first + 1).sum())


def _check_remaining_labels(columns: LabelColumns, ids: list[str]) -> list[str]:
    """Add or report a column that divides a series into several although their times never coincide."""
    labels = [name for name in columns.list_candidates(integers=False) if name not in ids]
    series, times = columns.build_series_keys(ids), columns.times
    integers = [] if ids else columns.list_candidates(integers=True)
    if not labels and not integers:
        return ids
    # The first series show the structure of a large table.
    rows = np.flatnonzero(np.isin(series.codes, pd.unique(series.codes[:MAX_INSPECTED_ROWS])[:20]))
    rows = rows[np.lexsort((rows if times is None else times.codes[rows], series.codes[rows]))]
    is_within = series.codes[rows[1:]] == series.codes[rows[:-1]]
    row_times = None if times is None or columns.axis is None else columns.axis.values[times.codes[rows]]
    if times is not None and series[rows].combine([times[rows]]).count_duplicates() > len(rows) / 3:
        return ids
    for name in [*labels, *integers]:
        keys, texts = columns.encode(name)
        codes, is_entity = keys.codes[rows], columns.is_entity(name)
        is_change = is_within & (codes[1:] != codes[:-1])
        if not is_change.any() or len(pd.unique(codes)) > len(rows) / 3:
            continue
        if not is_entity and is_calendar_label(name, codes, texts, row_times):
            continue
        if (
            not ids
            and row_times is not None
            and _has_separate_clocks(columns, name, codes, row_times, name in labels)
        ):
            return [name]
        is_stack = is_stacked(codes, in_blocks=row_times is None)
        if name in integers and not is_stack:
            continue
        values = [
            other for other in columns.table if columns.kinds[other] == "number" and other not in (name, *ids)
        ]
        values = [other for other in values if other in columns.options.value_columns] or values
        is_only_key = row_times is None and len(values) == 1 and not texts.isin(["", np.nan]).any()
        if name in labels and (is_entity or is_only_key or is_stack):
            raise _build_ambiguity_error([name], "could name several series")
        numbers = [parse_leniently(columns.table[other].iloc[rows]) for other in values[:5]]
        if row_times is None and any(restarts_at_changes(column, is_change) for column in numbers):
            raise _build_ambiguity_error(
                [name],
                'could name several series or be a part of "time_column": a counter restarts where it changes',
            )
        groups = series[rows].combine([keys[rows]]).codes
        if numbers and all(has_level_jumps(column, groups, is_change) for column in numbers):
            raise _build_ambiguity_error(
                [name], "could name several series: the values jump where it changes"
            )
    return ids


def _has_separate_clocks(
    columns: LabelColumns, name: str, codes: Array, times: Array, is_label: bool
) -> bool:
    """Return whether the column identifies interleaved, evenly spaced series. `codes` and `times` are in time order."""
    keys, texts = columns.encode(name)
    is_interleaved = np.count_nonzero(np.diff(codes)) >= 4 * (keys.size - 1)
    is_in_blocks = np.count_nonzero(np.diff(keys.codes)) == keys.size - 1
    if not is_interleaved or not (is_in_blocks or is_label):
        return False
    is_entity = columns.is_entity(name)
    is_regular = is_regular_per_label(codes, times, needs_irregular_union=not (is_in_blocks or is_entity))
    if is_regular and (is_entity or not is_time_component(name, texts, columns.kinds[name], columns.axis)):
        return True
    if is_in_blocks:
        raise _build_ambiguity_error([name], "groups the rows, and the time restarts in each group")
    return False


def _build_ambiguity_error(names: Sequence[str], reason: str) -> DynaprobeError:
    return DynaprobeError(
        f'Column {format_names(names)} {reason}. If it identifies series, add it to "id_column". Otherwise set '
        '"id_column" to the columns that do, or to "none".'
    )


def list_distinguishing_columns(columns: LabelColumns, ids: list[str]) -> list[str]:
    """Return the discrete columns that remove duplicates of (`ids`, time), the most effective first."""
    duplicate_count = columns.count_duplicates(ids)
    names = [*columns.list_candidates(integers=False), *columns.list_candidates(integers=True)]
    counts = {name: columns.count_duplicates([*ids, name]) for name in names if name not in ids}
    return sorted(
        (name for name in counts if counts[name] < duplicate_count),
        key=lambda name: (counts[name] - duplicate_count) / columns.encode(name)[0].size,
    )


def build_series_names(columns: LabelColumns, ids: list[str]) -> tuple[RowKeys, list[str]]:
    """Return each row's series, and the name of each series. A row without any identifier has the name ""."""
    series, first_rows = columns.build_series_keys(ids).renumber()
    label_arrays = []
    for keys, labels in map(columns.encode, ids):
        label_arrays.append(labels.fillna("").map(normalize_name).to_numpy()[keys.codes[first_rows]])
    names = pd.Series(["/".join(labels) if any(labels) else "" for labels in zip(*label_arrays, strict=True)])
    folded = names.map(lambda name: unicodedata.normalize("NFKC", name).casefold().rstrip("."))

    def map_series(series_labels: pd.Series) -> tuple[RowKeys, list[str]]:
        codes, distinct = pd.factorize(series_labels)
        mapped = series.codes if len(distinct) == series.size else codes.astype(np.int32)[series.codes]
        return RowKeys(mapped, len(distinct)), distinct.tolist()

    distinct = map_series(names)
    if columns.times is None or folded.nunique() == len(distinct[1]):
        return distinct
    # "OSLO" is a misspelling of "Oslo", unless both occur at one time.
    most_frequent = names[np.argsort(-np.bincount(series.codes), kind="stable")].groupby(folded).first()
    merged = map_series(folded.map(most_frequent))
    before, after = (keys.combine([columns.times]).count_duplicates() for keys, _ in (distinct, merged))
    return merged if after == before else distinct
