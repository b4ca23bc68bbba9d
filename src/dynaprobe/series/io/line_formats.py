"""Read JSON Lines and Monash .tsf files, which hold one record per line, into tables with list cells."""

import json
import re
from contextlib import suppress
from itertools import chain

import numpy as np
import pandas as pd

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.options import check_size
from dynaprobe.series.io.patterns import BYTE_ORDER_MARK
from dynaprobe.series.io.text_files import TextOpener, count_character

TSF_TIME = re.compile(r"^(\d{4}-\d\d-\d\d) (\d\d)-(\d\d)-(\d\d)$")


def read_json_lines(open_file: TextOpener) -> pd.DataFrame:
    """Read one JSON object per line, or one JSON array of objects. Arrays of numbers become NumPy arrays."""
    _check_comma_count(open_file)
    records: dict[int, object] = {}
    with open_file() as file:
        first_line = file.readline().removeprefix(BYTE_ORDER_MARK)
        is_array = first_line.lstrip().startswith("[")
        for number, text in enumerate(
            [first_line + file.read()] if is_array else chain([first_line], file), 1
        ):
            try:
                if text.strip():
                    records[number] = json.loads(text.rstrip(), object_hook=_convert_lists)
            except json.JSONDecodeError as error:
                raise DynaprobeError(
                    f"Line {number + error.lineno - 1}, column {error.colno}, is not valid JSON ({error.msg}). "
                    "Write one complete object per line."
                ) from None
    if is_array and isinstance(records[1], list):
        records = dict(enumerate(records[1], 1))
    unit = "record" if is_array else "line"
    for number, record in records.items():
        if not isinstance(record, dict):
            raise DynaprobeError(
                f"The JSON value in {unit} {number} is not an object. Write one object per line."
            )
    return pd.DataFrame(list(records.values()), pd.Index(records, name=unit))


def _convert_lists(record: dict[str, object]) -> dict[str, object]:
    for key, value in record.items():
        # GluonTS writes a missing value as the string "NaN". Lists of other strings are parsed later.
        if isinstance(value, list):
            with suppress(ValueError, TypeError):
                record[key] = np.array(value, float)
    return record


def read_tsf(open_file: TextOpener) -> pd.DataFrame:
    """Return a row per series: its attributes, the file's `freq`, and its values in the list column `target`."""
    _check_comma_count(open_file)
    names: list[str] = []
    constants, rows = {}, {}
    with open_file() as file:
        lines = ((number, line.strip().removeprefix(BYTE_ORDER_MARK)) for number, line in enumerate(file, 1))
        for _, line in lines:
            match line.split():
                case ["@attribute", name, _]:
                    names.append(name)
                case ["@frequency", frequency]:
                    constants["freq"] = frequency
                case ["@data"]:
                    break
        else:
            raise DynaprobeError('It has no line "@data", so it is not a Monash .tsf file. Check its format.')
        for number, line in lines:
            if line and not line.startswith("#"):
                rows[number] = _parse_tsf_line(line, number, len(names))
    table = pd.DataFrame(list(rows.values()), pd.Index(rows, name="line"), [*names, "target"])
    return table.assign(**constants)


def _parse_tsf_line(line: str, number: int, attribute_count: int) -> list[object]:
    *attributes, values = line.split(":")
    if len(attributes) != attribute_count:
        raise DynaprobeError(
            f"Line {number} has {len(attributes)} attributes before its values, but the header declares "
            f"{attribute_count}. Correct the line or the header."
        )
    attributes = [TSF_TIME.sub(r"\1 \2:\3:\4", attribute) for attribute in attributes]
    try:
        return [*attributes, np.array(values.replace("?", "nan").split(","), float)]
    except ValueError as error:
        raise DynaprobeError(f'Line {number}: {error}. Write "?" for a missing value.') from None


def _check_comma_count(open_file: TextOpener) -> None:
    for count in count_character(open_file, ","):
        check_size(count)
