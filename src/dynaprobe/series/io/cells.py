"""Classify, sample and encode the cells of a column."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dynaprobe.core.arrays import Array
from dynaprobe.series.io.patterns import MISSING_MARKERS, PADDING, CellKind, classify_cell

SAMPLE_SIZE = 50
DOTTED_CLOCK = re.compile(r"(?:[01]?\d|2[0-4])\.([0-5]\d)\.[0-5]\d")


def get_text_cells(column: pd.Series, missing: Sequence[str] = ()) -> pa.ChunkedArray:
    """Return the cells as strings without padding, with null for each missing value."""
    cells = pc.utf8_trim(_to_arrow_strings(column), PADDING)
    markers = pa.array([*MISSING_MARKERS, *(marker.lower() for marker in missing)], cells.type)
    return pc.if_else(pc.is_in(pc.ascii_lower(cells), markers), pa.scalar(None, cells.type), cells)


def sample_cells(column: pd.Series, missing: Sequence[str] = ()) -> list[str]:
    """Return up to `SAMPLE_SIZE` non-missing cells, evenly spaced over the column."""
    cells = _to_arrow_strings(column.iloc[_get_sample_indices(len(column))]).to_pylist()
    filled = [cell for cell in cells if cell and classify_cell(cell, missing) != "missing"]
    if len(filled) > SAMPLE_SIZE / 2 or len(column) <= SAMPLE_SIZE:
        return filled
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    cells = get_text_cells(column.drop_duplicates() if is_categorical else column, missing).drop_null()
    return cells.take(_get_sample_indices(len(cells))).to_pylist()


def infer_column_kind(column: pd.Series, missing: Sequence[str]) -> CellKind:
    """Return the kind of the column's dtype, or else the most frequent kind among sampled cells."""
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return "date"
    if column.dtype.kind in "iuf":
        return "number"
    cells = sample_cells(column, missing)
    kinds: Counter[CellKind] = Counter(map(classify_cell, cells))
    kind: CellKind = max(kinds, key=kinds.__getitem__, default="missing")
    # "18.00.00" has the form of a date, but its middle field is neither a month nor a day.
    clocks = [DOTTED_CLOCK.fullmatch(cell.strip(PADDING)) for cell in cells] if kind == "date" else []
    if all(clocks) and any(match and not 0 < int(match[1]) <= 31 for match in clocks):
        return "clock"
    return kind


def encode_cells(column: pd.Series) -> tuple[Array, pd.Series]:
    """Return each row's index into the column's distinct cells, and these cells as strings, NaN where null."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, distinct = column.cat.codes.to_numpy(), column.cat.categories
    else:
        codes, distinct = pd.factorize(column)
    if distinct.dtype.kind == "f" and (distinct % 1 == 0).all() and (abs(distinct) < 2**53).all():
        distinct = distinct.astype(int)
    labels = pd.Series(distinct.astype("str"), dtype="str", name=column.name)
    codes = codes.astype(np.int32)
    if len(codes) and codes.min() < 0:
        codes[codes < 0] = len(labels)
        labels = labels.reindex(range(len(labels) + 1))
    return codes, labels


def encode_text_cells(column: pd.Series, missing: Sequence[str] = ()) -> tuple[Array, pd.Series]:
    """Return `encode_cells`, with the padding removed and NaN for each marker of a missing value."""
    codes, labels = encode_cells(column)
    return codes, pd.Series(get_text_cells(labels, missing), dtype="str", name=column.name)


def describe_cell(column: pd.Series, index: int) -> str:
    """Return the start of an error message that locates the cell at `index` in the source."""
    text = str(column.iloc[index]).strip(PADDING)
    return f'Column "{column.name}", {column.index.name} {column.index[index]}, holds "{text}"'


def _to_arrow_strings(column: pd.Series) -> pa.ChunkedArray:
    return pa.chunked_array(pa.array(column if column.dtype == "str" else column.astype("str")))


def _get_sample_indices(length: int) -> Array:
    return np.linspace(0, length - 1, min(SAMPLE_SIZE, length), dtype=int)
