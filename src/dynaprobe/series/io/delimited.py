"""Read a CSV or TSV file into a table of text, indexed by line number."""

import csv
import re
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.options import ReadingOptions, check_size
from dynaprobe.series.io.patterns import (
    BYTE_ORDER_MARK,
    PADDING,
    TIME_NAMES,
    canonicalize_name,
    classify_cell,
    format_count,
    is_value_name,
)
from dynaprobe.series.io.text_files import TextOpener, count_character
from dynaprobe.series.io.text_layout import Row, TextLayout, detect_layout

SAMPLE_LINE_COUNT = 200
SAMPLE_CHARACTER_COUNT = 2**22
MAX_LINE_CHARACTERS = 2**24
MAX_FOOTER_ROWS = 20
MAX_INSPECTED_BREAKS = 100
# The first characters of structured formats, which would otherwise parse as delimited text.
STRUCTURED_FORMATS = {
    "JSON. Name it .json or .jsonl": r'\{\s*["\n]|\[\s*[\[{]',
    "a Monash, ARFF or sktime file. Name a Monash file .tsf, and save any other as CSV": r"@[a-zA-Z]+\s",
    "XML or HTML. Save the table as CSV": r"(?i:<\?xml|<!doctype|<html|<table)",
}


def read_delimited(open_file: TextOpener, options: ReadingOptions, notes: list[str]) -> pd.DataFrame:
    try:
        with open_file() as file:
            sample = _read_sample(file)
        layout = detect_layout(sample, options)
        _check_file_size(open_file, layout)
        table = _read_cells(open_file, layout)
    except csv.Error as error:
        raise _build_parse_error(str(error)) from None
    _check_single_table(table, layout)
    table, dropped_lines = _select_data_rows(table, layout)
    if lines := [*layout.title_lines, *dropped_lines]:
        numbers = ", ".join(map(str, lines[:10])) + (", ..." if len(lines) > 10 else "")
        location = f"line {numbers}" if len(lines) == 1 else f"lines {numbers}"
        notes.append(
            f"Left out {format_count(len(lines), 'row')} of titles, units, comments or totals ({location})."
        )
    if not layout.header:
        notes.append("There is no header, so the columns are numbered.")
    table.columns = _get_column_names(table, layout, is_quoted=sample[-1].startswith('"'))
    # Spreadsheets use semicolons in locales whose decimal separator is the comma.
    table.attrs["point_may_group"] = layout.delimiter == ";"
    return table


def _read_sample(file: TextIO) -> list[str]:
    """Return the first lines, unless they show that the file is not delimited text."""
    lines, character_count = [], 0
    for line in islice(iter(partial(file.readline, MAX_LINE_CHARACTERS), ""), SAMPLE_LINE_COUNT):
        lines.append(line)
        if len(line) == MAX_LINE_CHARACTERS:
            raise _build_parse_error(f"line {len(lines)} has over {MAX_LINE_CHARACTERS:,} characters")
        if (character_count := character_count + len(line)) > SAMPLE_CHARACTER_COUNT:
            break
    contents = (line.lstrip(BYTE_ORDER_MARK + " \t\n") for line in lines)
    start = "".join(islice((line[:100] for line in contents if not line.startswith(("#", "%"))), 50))
    for description, pattern in STRUCTURED_FORMATS.items():
        if re.match(pattern, start):
            raise DynaprobeError(f"It is not delimited text, but looks like {description}.")
    return lines


def _build_parse_error(cause: str) -> DynaprobeError:
    return DynaprobeError(
        f'Its rows do not form one table ({cause}). Correct that line, or set "delimiter" or "header_row".'
    )


def _check_file_size(open_file: TextOpener, layout: TextLayout) -> None:
    """Check the size from the line count. A column that starts with missing values may hold numbers later."""
    names = [*layout.header, *["value"] * (layout.width - len(layout.header))]
    kinds = [*layout.schema.kinds, *["missing"] * (layout.width - len(layout.schema.kinds))]
    value_count = sum(
        kind in ("number", "missing") and is_value_name(name) for name, kind in zip(names, kinds, strict=True)
    )
    for line_count in count_character(open_file, "\n"):
        row_count = line_count - layout.header_line_count
        check_size(row_count * max(value_count, 1), row_count * layout.width)


def _read_cells(open_file: TextOpener, layout: TextLayout) -> pd.DataFrame:
    skipped_count = layout.header_line_count
    with open_file() as file:
        is_blank = np.fromiter(map("\n".__eq__, islice(file, skipped_count, None)), bool)
    # In a single column, a blank line is a missing value, unless all line endings are doubled.
    skip_blank_lines = bool(layout.width > 1 or is_blank[::2].all() or is_blank[1::2].all())
    try:
        with open_file() as file:
            list(islice(file, skipped_count))
            table = pd.read_csv(
                file,
                sep=r"\s+" if layout.delimiter == " " else layout.delimiter,
                names=range(layout.width + 1),  # one more, for a trailing delimiter
                dtype=pd.ArrowDtype(pa.large_string()),  # ten times as fast as "str"
                na_filter=False,
                skip_blank_lines=skip_blank_lines,
                skipinitialspace=True,
                low_memory=layout.width < 1000,  # otherwise each column of a wide file has many small chunks
            ).astype("str")
    except pd.errors.ParserError as error:
        cause = str(error).split("error: ")[-1].strip()
        # pandas counts lines from 1 and rows from 0, both after the header, and includes the additional column.
        if match := re.search(r"line (\d+), saw (\d+)", cause):
            cause = f"line {int(match[1]) + skipped_count} has {match[2]} cells instead of {layout.width}"
        elif match := re.search(r"starting at row (\d+)", cause):
            cause = f"the quote in line {int(match[1]) + skipped_count + 1} is never closed"
        raise _build_parse_error(cause) from None
    lines = np.flatnonzero(~(is_blank & skip_blank_lines)) + skipped_count + 1
    if not isinstance(table.index, pd.RangeIndex):
        raise _build_parse_error(f"line {lines[0]} has more cells than the others")
    if len(lines) != len(table) and len(record_lines := _find_record_lines(open_file, layout)) == len(table):
        lines = record_lines
    return table.set_axis(pd.Index(lines[: len(table)], name="line"))


def _find_record_lines(open_file: TextOpener, layout: TextLayout) -> Array:
    """Return the first line of each record, in a file with quoted line breaks or lines of only spaces."""
    lines, skipped_count = [], layout.header_line_count
    with open_file() as file:
        reader, previous_line = csv.reader(islice(file, skipped_count, None), delimiter=layout.delimiter), 0
        for row in reader:
            if len(row) > 1 or "".join(row).strip():
                lines.append(skipped_count + previous_line + 1)
            previous_line = reader.line_num
    return np.array(lines, int)


def _check_single_table(table: pd.DataFrame, layout: TextLayout) -> None:
    """Refuse a file in which a blank line is followed by a title or another header, and then by more data."""
    if layout.width < 2 or len(table) < 4:
        return
    filled = np.flatnonzero(~_match_rows(table, [""] * len(table.columns)))
    distances = np.diff(table.index[filled])
    for index in np.flatnonzero(distances > distances.min(initial=2))[:MAX_INSPECTED_BREAKS] + 1:
        rows = [[cell.strip() for cell in row] for row in table.iloc[filled[index : index + 6]].to_numpy()]
        has_data = [{"number", "date"} & set(map(classify_cell, row[:2])) and bool(row[1]) for row in rows]
        if has_data[0] or rows[0][0].startswith("#") or rows[0][: len(layout.header)] == layout.header:
            continue
        kinds = [classify_cell(row[0]) for row in rows[1:]]
        follows_data = layout.schema.matches_row(list(table.iloc[filled[index - 1]]))
        if (
            follows_data
            and not layout.schema.matches_row(rows[0])
            and kinds.count("number") + kinds.count("date") >= 2
        ):
            raise DynaprobeError(
                f"A second table starts at line {table.index[filled[index]]}. Save each table in its own file."
            )


def _select_data_rows(table: pd.DataFrame, layout: TextLayout) -> tuple[pd.DataFrame, list[int]]:
    """Drop units, totals, comments and repeated headers, and return their lines. Empty rows in the data stay."""
    is_dropped = table[0].str.startswith("# ") | (table[0] == "#")
    if "text" in map(classify_cell, layout.header):
        is_dropped |= _match_rows(table, layout.header)
    dropped_lines = table.index[is_dropped].tolist()
    table = table[~is_dropped] if dropped_lines else table
    filled = np.flatnonzero(~_match_rows(table, [""] * len(table.columns)))
    first = _count_non_data_rows(table, filled, lambda row: not layout.schema.is_annotation(row))
    stop = len(filled) - _count_non_data_rows(
        table, filled[first:][::-1], partial(layout.schema.matches_row, is_last=True)
    )
    dropped_lines += table.index[np.append(filled[:first], filled[stop:])].tolist()
    return table.iloc[slice(filled[first], filled[stop - 1] + 1) if len(filled) else slice(0)], sorted(
        dropped_lines
    )


def _match_rows(table: pd.DataFrame, cells: Row) -> Array:
    """Return a mask of the rows that start with `cells`."""
    matches = np.ones(len(table), bool)
    for column, cell in enumerate(cells):
        if matches.any():
            matches[matches] = table[column][matches].str.strip(PADDING) == cell.strip(PADDING)
    return matches


def _count_non_data_rows(table: pd.DataFrame, rows: Array, is_data: Callable[[Row], bool]) -> int:
    """Return how many of `rows` precede the first that holds data."""
    return next(
        (count for count, row in enumerate(rows[:MAX_FOOTER_ROWS]) if is_data(list(table.iloc[row]))), 0
    )


def _get_column_names(table: pd.DataFrame, layout: TextLayout, is_quoted: bool) -> list[str]:
    header, width = layout.header, len(table.columns)
    # R writes no name above its row names. Unquoted decimal commas, or a lost name, would look the same.
    is_aligned = header and canonicalize_name(header[0]) in TIME_NAMES and layout.schema.kinds[0] == "date"
    may_have_row_names = layout.delimiter == " " or (
        not is_aligned and (is_quoted or layout.delimiter != ",")
    )
    for column in range(len(header), width) if header else ():
        cells = table[column][table[column] != ""]
        if may_have_row_names and len(cells) == len(table) and column == len(header) == width - 2:
            header = ["", *header]
        elif len(cells) and classify_cell(cells.iloc[0]) == "number":
            raise DynaprobeError(
                f"Line {cells.index[0]} has more cells than the header's {len(header)}. Put quotes around "
                'numbers that hold the delimiter, or set "delimiter" or "header_row".'
            )
    return header + [""] * (width - len(header))
