"""Parse columns of numbers in any common notation."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.cells import describe_cell, get_text_cells
from dynaprobe.series.io.options import ReadingOptions
from dynaprobe.series.io.patterns import CURRENCY

GROUP_SEPARATORS = {".": ",", ",": "."}
# The default fill value of netCDF. xarray masks it only if the file declares it.
NETCDF_FILL = 9.969209968386869e36
# Each pair is a pattern and its replacement: units, minus signs, and spaces between thousands.
NUMBER_REWRITES = (
    (rf"{CURRENCY}|%", ""),
    (r"[ '’](\d{3})", r"\1"),
    (r"[−–]", "-"),
    (r"^ *\((.*)\) *$", r"-\1"),
    (r"^(.*\d) *-$", r"-\1"),
    (r"^ *([-+]?) *| *$", r"\1"),
)


def read_numbers(table: pd.DataFrame, options: ReadingOptions) -> dict[str, Array]:
    """Return every column as float64, with NaN for each missing or infinite value."""
    is_numeric = pd.api.types.is_any_real_numeric_dtype
    texts = {
        name: get_text_cells(column, options.missing)
        for name, column in table.items()
        if not is_numeric(column)
    }
    point_may_group = table.attrs.get("point_may_group", False)
    commas = (pc.any(pc.match_substring(cells, ",")).as_py() for cells in texts.values())
    has_no_separator = not point_may_group and not any(commas)
    column_marks = {
        name: options.decimal or ("." if has_no_separator else _infer_decimal_mark(texts[name]))
        for name in texts
    }
    proven_marks = set(column_marks.values()) - {None}
    missing_codes = [*pd.to_numeric(pd.Series(options.missing), errors="coerce").dropna(), NETCDF_FILL]
    numbers = {}
    for name, column in table.items():
        if (cells := texts.pop(name, None)) is None:
            values = column.to_numpy(float, na_value=np.nan, copy=True)
        else:
            mark = column_marks[name] or (next(iter(proven_marks)) if len(proven_marks) == 1 else None)
            values = _parse_numbers(
                cells, mark or _assume_decimal_mark(cells, column, point_may_group), column
            )
        # A float32 column holds a code only to its own precision.
        codes = np.array(missing_codes, np.float32 if column.dtype == np.float32 else float)
        values[np.isin(values, codes) | np.isinf(values)] = np.nan
        numbers[name] = values
    return numbers


def _find_first_match(cells: pa.Array, pattern: str) -> int:
    """Return the index of the first cell that matches `pattern`, or -1."""
    return pc.index(pc.match_substring_regex(cells, pattern), True).as_py()


def _build_number_pattern(mark: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(\{GROUP_SEPARATORS[mark]}\d{{2,3}})*\{GROUP_SEPARATORS[mark]}\d{{3}}"
    return rf"(?i)^[-+]?(((\d+|{grouped})(\{mark}\d*)?|\{mark}\d+)(e[-+]?\d+)?|inf|infinity)$"


def _strip_formatting(cells: pa.Array) -> pa.Array:
    if _find_first_match(cells, r"[^-+.,\deE]|-$") >= 0:
        cells = pc.utf8_normalize(cells, "NFKC")
        for pattern, replacement in NUMBER_REWRITES:
            cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _infer_decimal_mark(cells: pa.Array) -> str | None:
    """Return the decimal mark under which more cells are valid numbers, or None for a tie."""
    punctuated = cells.filter(pc.match_substring_regex(cells, "[.,]"))
    for subset in (punctuated[:200], punctuated) if len(punctuated) else ():
        point, comma = (
            pc.sum(pc.match_substring_regex(_strip_formatting(subset), _build_number_pattern(mark))).as_py()
            for mark in ".,"
        )
        if point != comma:
            return "." if point > comma else ","
    return None


def _assume_decimal_mark(cells: pa.Array, column: pd.Series, point_may_group: bool) -> str:
    # With 987 beside 1,230, the comma groups thousands: decimals would be written 987,000 or 1,23.
    is_grouping = (
        not point_may_group
        and min(_find_first_match(cells, r"^-?[1-9]\d*$"), _find_first_match(cells, r",\d\d0")) >= 0
    )
    if (
        not is_grouping
        and (index := _find_first_match(cells, r"\d[.,]\d{3}" if point_may_group else r"\d,\d{3}")) >= 0
    ):
        raise DynaprobeError(
            f"{describe_cell(column, index)}, whose separator could mark decimals or thousands. "
            'Set "decimal" to "." or ",", whichever the file uses for decimals.'
        )
    return "."


def _parse_numbers(cells: pa.Array, mark: str, column: pd.Series) -> Array:
    if mark == ".":
        try:
            return _cast_to_float(cells)
        except pa.ArrowInvalid:
            pass
    stripped = _strip_formatting(cells)
    stripped = pc.if_else(pc.equal(stripped, "-"), None, stripped)
    if (
        index := pc.index(pc.match_substring_regex(stripped, _build_number_pattern(mark)), False).as_py()
    ) >= 0:
        raise DynaprobeError(
            f'{describe_cell(column, index)}, which is not a number with the decimal mark "{mark}". '
            'If it marks a missing value, add it to "missing". Otherwise correct it, set "decimal", name '
            'the column in "id_column", or leave it out of "columns" or "target".'
        )
    return _cast_to_float(
        pc.replace_substring(pc.replace_substring(stripped, GROUP_SEPARATORS[mark], ""), mark, ".")
    )


def _cast_to_float(cells: pa.Array) -> Array:
    return np.array(pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False))
