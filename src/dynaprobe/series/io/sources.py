"""Load a file or an object as a table, with the loader that its format needs."""

import csv
import io
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr
from pyarrow.parquet import ParquetFile
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.series.io.cells import infer_column_kind
from dynaprobe.series.io.delimited import read_delimited
from dynaprobe.series.io.line_formats import read_json_lines, read_tsf
from dynaprobe.series.io.objects import convert_arrow, convert_object, convert_xarray, deduplicate_names
from dynaprobe.series.io.options import ReadingOptions, check_size
from dynaprobe.series.io.patterns import classify_cell, format_names, is_value_name
from dynaprobe.series.io.text_files import COMPRESSION_SUFFIXES, open_text
from dynaprobe.series.panel import Panel

DELIMITED_SUFFIXES = ("", ".csv", ".tsv", ".psv", ".tab", ".txt", ".dat", ".data", ".asc", ".prn", ".log")
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
NETCDF_SUFFIXES = (".nc", ".nc4", ".netcdf", ".cdf")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
FORMAT_NAMES = "CSV, TSV, Excel, Parquet, netCDF, JSON Lines or Monash .tsf"
SAMPLE_ROW_COUNT = 200


def load_table(source: object, options: ReadingOptions, notes: list[str]) -> pd.DataFrame:
    """Return the source's table, with distinct column names and an index of its line or row numbers."""
    try:
        table = (
            _load_file(source, options, notes)
            if isinstance(source, Path)
            else convert_object(source, options, notes)
        )
    except pa.ArrowException as error:
        raise DynaprobeError(f"A column has an unsupported type ({error}). Remove that column.") from None
    if table.empty:
        raise DynaprobeError("It has no rows of data. Pass a table with a row for each time step.")
    return table.set_axis(deduplicate_names(table.columns), axis="columns")


def _load_file(path: Path, options: ReadingOptions, notes: list[str]) -> pd.DataFrame:
    if not path.is_file():
        problem = "is a directory" if path.is_dir() else "does not exist"
        raise DynaprobeError(f"{path.absolute()} {problem}. Pass the path of a {FORMAT_NAMES} file.")
    suffix = path.suffix.lower()
    text_suffix = path.with_suffix("").suffix.lower() if suffix in COMPRESSION_SUFFIXES else suffix
    try:
        if suffix in PARQUET_SUFFIXES:
            return _load_parquet(path, options)
        if suffix in NETCDF_SUFFIXES:
            with _open_netcdf(path) as dataset:
                return convert_xarray(dataset, options, notes)
        if suffix in WORKBOOK_SUFFIXES:
            return _load_workbook(path, options, notes)
        open_file = partial(open_text, path, options.encoding)
        if text_suffix in JSON_SUFFIXES:
            return read_json_lines(open_file)
        if text_suffix == ".tsf":
            # The published files have cp1252 characters in their comments.
            return read_tsf(partial(open_file, errors="replace"))
        if text_suffix in DELIMITED_SUFFIXES or options.delimiter:
            return read_delimited(open_file, options, notes)
    except DynaprobeError:
        raise
    except UnicodeError:
        raise DynaprobeError(
            f'It is not text in the encoding {options.encoding}. Set "encoding": Excel on Windows saves '
            '"cp1252" as CSV and "utf-16" as Unicode text. Or save it as CSV UTF-8.'
        ) from None
    except (OSError, ValueError, pa.ArrowException, CalamineError) as error:
        cause = getattr(error, "strerror", None) or str(error).partition("\n")[0]
        raise DynaprobeError(
            f"It cannot be read as a {suffix} file ({cause}). Save or copy it again."
        ) from None
    raise DynaprobeError(
        f"The format {text_suffix} is not supported. Save the table as {FORMAT_NAMES}. If it is delimited text, "
        'set "delimiter".'
    )


def _open_netcdf(path: Path) -> xr.Dataset:
    # HDF5 takes no file lock on a memory map, so another process's lock does not block the read.
    return xr.open_dataset(memoryview(np.memmap(path, mode="r")), engine="netcdf4")


def load_stored_panel(source: object) -> Panel | None:
    """Return the panel that `source` is, or that it holds as a Dataset or a netCDF file from `Panel.to_dataset`."""
    if isinstance(source, Path) and source.suffix.lower() in NETCDF_SUFFIXES:
        # `load_table` reports a file that cannot be opened.
        with suppress(OSError, ValueError), _open_netcdf(source) as dataset:
            return load_stored_panel(dataset)
    if isinstance(source, xr.Dataset) and "panel" in source.attrs:
        return Panel.from_dataset(source)
    return source if isinstance(source, Panel) else None


def _load_parquet(path: Path, options: ReadingOptions) -> pd.DataFrame:
    """Check the size from the metadata and the first rows, and then read the file."""
    with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        metadata, schema = file.metadata, file.schema_arrow
        cell_counts = dict.fromkeys(schema.names, 0)
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            for column in map(group.column, range(group.num_columns)):
                name = column.path_in_schema
                name = name if name in cell_counts else name.partition(".list.")[0]
                cell_counts[name] = cell_counts.get(name, 0) + column.num_values
        check_size(0, sum(cell_counts.values()))
        strings = [field.name for field in schema if _is_string_type(field.type)]
        sample = next(file.iter_batches(SAMPLE_ROW_COUNT, columns=strings), None) if strings else None
    kinds = {name: infer_column_kind(sample[name].to_pandas(), options.missing) for name in strings if sample}
    # A string column that starts with missing values may hold numbers further down.
    labels = [name for name, kind in kinds.items() if kind not in ("number", "missing")]
    values = (
        field.name for field in schema if field.name not in labels and not pa.types.is_temporal(field.type)
    )
    check_size(sum(cell_counts[name] for name in values if is_value_name(name)))
    with ParquetFile(path, read_dictionary=labels) as file:
        return convert_arrow(file.read())


def _is_string_type(data_type: pa.DataType) -> bool:
    value_type = data_type.value_type if pa.types.is_dictionary(data_type) else data_type
    return value_type in (pa.string(), pa.large_string(), pa.string_view())


def _load_workbook(path: Path, options: ReadingOptions, notes: list[str]) -> pd.DataFrame:
    """Read a sheet as delimited text, since it has the same titles, units and totals around its table."""
    with CalamineWorkbook.from_path(path) as workbook:
        if options.sheet is not None and options.sheet not in workbook.sheet_names:
            raise build_unknown_name_error("sheet", options.sheet, workbook.sheet_names)
        names = workbook.sheet_names if options.sheet is None else [options.sheet]
        sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    sheets = list(filter(_has_numbers, sheets)) or [sheet for sheet in sheets if sheet.height]
    if len(sheets) == 1 and len(names) > 1:
        notes.append(f'Read the sheet "{sheets[0].name}", because no other has a table of numbers.')
    if len(sheets) > 1:
        raise DynaprobeError(
            f'It has data in the sheets {format_names(sheet.name for sheet in sheets)}. Set "sheet" to one of them.'
        )
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter="\t", lineterminator="\n")
    for sheet in sheets:
        check_size(sheet.height * sheet.width)
        writer.writerows(map(_format_cell, row) for row in sheet.to_python(skip_empty_area=False))
    table = read_delimited(partial(io.StringIO, buffer.getvalue()), replace(options, delimiter="\t"), notes)
    return table.rename_axis("row")


def _has_numbers(sheet: CalamineSheet) -> bool:
    rows = sheet.to_python(nrows=SAMPLE_ROW_COUNT)
    return sum(any(classify_cell(str(cell)) == "number" for cell in row) for row in rows) > 1


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return " ".join(str(value).split())
