"""The table that the reader interprets, and its construction from a table with a row per series."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import pandas as pd

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.frequency import Frequency
from dynaprobe.series.io.cells import infer_column_kind
from dynaprobe.series.io.objects import deduplicate_names
from dynaprobe.series.io.options import NO_COLUMN, ReadingOptions, validate_column_names
from dynaprobe.series.io.patterns import (
    is_entity_name,
)


@dataclass(frozen=True)
class SourceTable:
    """A table with a row per time, or per series and time, and what its format says about the columns."""

    frame: pd.DataFrame
    options: ReadingOptions  # the caller's, with the time and identifier columns of a reshaped table
    layout: str = ""  # empty unless the table was reshaped
    static_columns: tuple[str, ...] = ()
    frequency: Frequency | None = None


def choose_row_names(
    labels: pd.DataFrame, options: ReadingOptions, notes: list[str], required: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Return `labels` and the columns that name each row: `required`, or else as few as are needed.

    If these columns do not distinguish the rows, a column of distinct names is added.
    """
    if named := [name for name in options.id_column if name != NO_COLUMN]:
        return labels, validate_column_names(named, labels.columns, "id_column")
    text = [name for name in labels if infer_column_kind(labels[name], ()) == "text"]
    candidates = required or list(dict.fromkeys([*filter(is_entity_name, labels), *text]))
    for count in range(len(required) or 1, len(candidates) + 1):
        keys = labels[candidates[:count]].astype("str").fillna("")
        if keys.ne("").any(axis="columns").all() and not keys.duplicated().any():
            return labels, candidates[:count]
    names = ["/".join(filter(None, row)) for row in labels[candidates].astype("str").fillna("").to_numpy()]
    notes.append("No column has a distinct name for each row, so the series are numbered.")
    id_name = deduplicate_names([*labels.columns, "series"])[-1]
    return labels.assign(
        **{id_name: deduplicate_names([name or str(row) for row, name in enumerate(names)])}
    ), [id_name]


def build_long_table(
    labels: pd.DataFrame,
    ids: list[str],
    lengths: Array,
    columns: Mapping[str, Array | pd.Series | pd.Categorical],
    time_name: str,
    options: ReadingOptions,
    layout: str,
    frequency: Frequency | None,
) -> SourceTable:
    """Repeat each row of `labels` `lengths` times, beside the flat `columns`."""
    renamed = dict(zip(labels, deduplicate_names([*columns, *labels])[len(columns) :], strict=True))
    repeated = {renamed[name]: pd.Categorical(column).repeat(lengths) for name, column in labels.items()}
    frame = pd.DataFrame({**repeated, **columns}, copy=False).set_axis(labels.index.repeat(lengths))
    if frame.empty:
        raise DynaprobeError("All its series are empty. Pass series with at least one value.")
    options = replace(options, id_column=tuple(map(renamed.__getitem__, ids)), time_column=(time_name,))
    return SourceTable(frame, options, layout, tuple(repeated), frequency)
