"""Detect the delimiter, the header and the kinds of the columns from a text file's first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, zip_longest
from typing import Self

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.options import ReadingOptions
from dynaprobe.series.io.patterns import (
    BYTE_ORDER_MARK,
    TIME_NAMES,
    CellKind,
    canonicalize_name,
    classify_cell,
    is_identifier_name,
    is_numbered_sequence,
    is_year_sequence,
)

MAX_METADATA_ROWS = 50
MIN_HEADER_DATES = 3
DELIMITERS = ("\t", ";", "|", ",")
TOTAL_LABEL = re.compile(r"(grand )?totals?:?|sum|summe|gesamt|average|mean", re.I)

Row = list[str]


@dataclass(frozen=True)
class RowSchema:
    """The kind of each column in the rows of data, which distinguishes these from titles, units and totals."""

    kinds: list[CellKind]
    missing: tuple[str, ...]

    @classmethod
    def from_rows(cls, rows: list[Row], missing: tuple[str, ...]) -> Self:
        rows = [row for row in rows if any(row)]
        numeric = [
            row for row in rows[-50:] if any(classify_cell(cell) in ("date", "number") for cell in row)
        ]
        rows = numeric or rows
        # Dates across a header do not make an otherwise empty column one of dates.
        if "date" not in map(classify_cell, rows[-1]):
            rows = [row for row in rows if list(map(classify_cell, row)).count("date") < MIN_HEADER_DATES]
        kinds: list[CellKind] = []
        for column in range(max(map(len, rows))):
            votes = Counter(classify_cell(row[column], missing) for row in rows if column < len(row))
            del votes["missing"]
            kinds.append(votes.most_common(1)[0][0] if votes else "missing")
        return cls(kinds, missing)

    def has_only_numbers(self, row: Row) -> bool:
        """Return whether `row` has a number in every numeric column."""
        cells = [cell for cell, kind in zip_longest(row, self.kinds, fillvalue="") if kind == "number"]
        return set(map(classify_cell, cells)) == {"number"}

    def is_annotation(self, row: Row) -> bool:
        """Return whether `row`, below the header, holds units or codes. A row with a malformed date does not."""
        if self.matches_row(row):
            return False
        has_label = "date" in self.kinds and re.fullmatch(r"\D*:", row[self.kinds.index("date")].strip())
        return bool(has_label) or "number" not in map(classify_cell, row)

    def matches_row(self, row: Row, is_last: bool = False) -> bool:
        """Return whether `row` is data. A total holds numbers too, so the last row must not start with a word."""
        row = row + [""] * len(self.kinds)
        if "date" in self.kinds:
            return classify_cell(row[self.kinds.index("date")]) == "date"
        row_kinds = [
            classify_cell(row[index], self.missing)
            for index, kind in enumerate(self.kinds)
            if kind == "number"
        ]
        if is_last and (row_kinds[:1] == ["text"] or TOTAL_LABEL.fullmatch(row[0].strip())):
            return False
        return "number" in row_kinds or set(row_kinds) <= {"missing"}


@dataclass(frozen=True)
class TextLayout:
    delimiter: str
    header: Row  # empty where there is none
    header_line_count: int  # the lines through the end of the header
    title_lines: list[int]  # the numbers of the non-empty lines above the header
    schema: RowSchema

    @property
    def width(self) -> int:
        return max(len(self.schema.kinds), len(self.header))


def detect_layout(lines: list[str], options: ReadingOptions) -> TextLayout:
    # numpy writes its header as a comment.
    lines = [line.removeprefix(BYTE_ORDER_MARK).removeprefix("# ") for line in lines]
    delimiter = options.delimiter or _detect_delimiter(lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows, ends = [], []
    for row in reader:
        rows.append([cell.strip() for cell in row])
        ends.append(reader.line_num)
    if not any(map(any, rows)):
        raise DynaprobeError("It is empty. Pass a table with a row for each time step.")
    if (options.header_row or 0) > len(rows):
        raise DynaprobeError(f'"header_row" is {options.header_row}; it must be at most {len(rows)}.')
    header = (
        _find_header_index(rows, options.missing) if options.header_row is None else options.header_row - 1
    )
    body = rows[header + 1 :]
    schema = RowSchema.from_rows(body if any(map(any, body)) else rows, options.missing)
    if header < 0:
        return TextLayout(delimiter, [], 0, [], schema)
    first, stop, names = _join_header_rows(rows, header)
    for column, name in enumerate(names[: len(schema.kinds)]):
        if is_identifier_name(name):
            schema.kinds[column] = "text"
    title_lines = [end for end, row in zip(ends, rows[:first], strict=False) if any(row)]
    return TextLayout(delimiter, names, ends[stop - 1], title_lines, schema)


def _join_header_rows(rows: list[Row], header: int) -> tuple[int, int, Row]:
    """Return the range of the header's rows and the names. Repeated names are joined with an adjacent row."""
    names = [name for name in rows[header][1:] if name]
    for first in (header - 1, header) if len(set(names)) < len(names) else ():
        levels = rows[first : first + 2] if first >= 0 else []
        if len(levels) < 2 or not all(any(level[1:]) for level in levels):
            continue
        # A merged cell of a spreadsheet has its text in the first column only.
        upper = accumulate(levels[0], _fill_forward)
        joined = ["/".join(filter(None, pair)) for pair in zip_longest(upper, levels[1])]
        has_data = first == header and {"number", "date"} & set(map(classify_cell, levels[1]))
        if len(set(joined)) == len(joined) and not has_data:
            # pandas writes the name of the index in a row of its own.
            following = rows[first + 2] if first + 2 < len(rows) else []
            if following and classify_cell(following[0]) == "text" and not any(following[1:]):
                return first, first + 3, [following[0], *joined[1:]]
            return first, first + 2, joined
    return header, header + 1, rows[header]


def _fill_forward(previous: str, cell: str) -> str:
    return cell or previous


def _detect_delimiter(lines: list[str]) -> str:
    """Return the delimiter that leaves the most characters in cells that are dates or numbers."""
    filled = [line.strip("\r\n") for line in lines if line.strip()]

    def score_delimiter(delimiter: str) -> tuple[int, bool]:
        rows = [row for row in csv.reader(filled[-20:], delimiter=delimiter) if len(row) > 1]
        cells = (cell.strip() for row in rows for cell in row)
        return sum(len(cell) for cell in cells if classify_cell(cell) in ("date", "number")), bool(rows)

    best = max(DELIMITERS, key=score_delimiter)
    # Spaces also occur inside dates and numbers, so they are the last resort.
    if not score_delimiter(best)[0] and score_delimiter(" ")[0]:
        best = " "
    # One column with decimal commas splits in two, except for its header.
    text_lines = [line for line in filled if classify_cell(line) == "text"]
    is_single_column = (
        text_lines and text_lines[0] == filled[0] and not any(best in line for line in text_lines)
    )
    return DELIMITERS[0] if is_single_column else best


def _find_header_index(rows: list[Row], missing: tuple[str, ...]) -> int:
    """Return the index of the header in `rows`, or -1 if there is none."""
    schema = RowSchema.from_rows(rows, missing)
    row_indices = [row_index for row_index, row in enumerate(rows) if any(row)]
    rows = [rows[row_index] for row_index in row_indices]
    if not {"date", "number"} & set(schema.kinds):
        return row_indices[0]
    starts = [index for index, row in enumerate(rows) if schema.matches_row(row)]
    # A title may hold a date or a number. Data has both, or continues for two rows.
    has_dates = "date" in schema.kinds
    confirmed = (
        index
        for index in starts
        if index + 1 in starts or (has_dates and "number" in map(classify_cell, rows[index]))
    )
    first = next(confirmed, min(starts, default=0))
    # Export details, such as "Rows,288", can hold numbers too, but are narrower than the header below them.
    filled_counts = [sum(map(bool, row)) for row in rows]
    header_candidate = filled_counts.index(max(filled_counts))
    if first < header_candidate < MAX_METADATA_ROWS and _has_numbered_times(rows[header_candidate]):
        return row_indices[header_candidate]
    if (
        first <= header_candidate < MAX_METADATA_ROWS
        and header_candidate not in starts
        and header_candidate + 1 in starts
    ):
        first = header_candidate + 1
    if _is_numbered_header(rows[first:], is_first_row=first == 0):
        return row_indices[first]
    width = max(map(len, rows[first:]))

    def score_header(index: int) -> tuple[bool, int, bool, int]:
        """Return a sort key. Names are distinct, while units and the empty cells of a title repeat."""
        row = rows[index]
        names = {cell for cell in row[1:width] if cell}
        return (
            not any(row[width:]),
            len(names),
            any(canonicalize_name(cell) in TIME_NAMES for cell in row),
            index,
        )

    if not first:
        return -1
    header = max(range(first)[-4:], key=score_header)
    if header and all(map(schema.has_only_numbers, rows[header - 1 : header + 1])):
        raise DynaprobeError(
            f'Line {row_indices[header] + 1} and the line above it hold numbers, but "{rows[header][0]}" is not '
            f'a time like "{rows[first][0]}" in line {row_indices[first] + 1}. Remove the rows that are not data, '
            'or set "header_row".'
        )
    return row_indices[header]


def _has_numbered_times(row: Row) -> bool:
    """Return whether `row` has a name and then years or steps. Empty cells or remarks may follow the years."""
    numerals = [cell for cell in row if classify_cell(cell) == "number"]
    has_times = any(map(is_year_sequence, (numerals, numerals[-3:]))) or is_numbered_sequence(
        list(filter(None, row))
    )
    return classify_cell(row[0]) == "text" and has_times


def _is_numbered_header(rows: list[Row], is_first_row: bool) -> bool:
    """Return whether the first row is a header although it holds numbers."""
    header, first_cells = rows[0], [row[0] for row in rows[1:]]
    if canonicalize_name(header[0]) in TIME_NAMES or (not header[0] and first_cells[:2] == ["0", "1"]):
        return True
    if _has_numbered_times(header):
        return True
    if not is_first_row:
        return False
    if header == [str(number) for number in range(len(header))]:  # as pandas names the columns of an array
        return len(header) > 2 or all("." in cell for cell in first_cells)
    return classify_cell(header[0]) == "text" and set(map(classify_cell, first_cells)) == {"number"}
