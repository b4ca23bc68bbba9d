"""`dynaprobe inspect`: show how a file is read."""

from pathlib import Path
from typing import Annotated, Any

import typer

from dynaprobe.cli.reading_options import add_panel_options, add_reading_options, append_flag_hints
from dynaprobe.cli.terminal import print_message, print_table
from dynaprobe.core.errors import DynaprobeError
lazy from dynaprobe.series.io.reading import read_for_inspection
lazy from dynaprobe.series.summary import summarize_columns, summarize_panel, summarize_series

MAX_SERIES_ROWS = 10
MAX_COLUMN_ROWS = 40


@add_panel_options
@add_reading_options
def inspect_file(
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="A CSV, TSV, Excel, Parquet, netCDF, JSON Lines or Monash .tsf file."
        ),
    ],
    panel: dict[str, Any],
    reading: dict[str, Any],
    show_all: Annotated[bool, typer.Option("--all", help="List every column and every series.")] = False,
) -> None:
    """Show how a file is read.

    Prints the layout, the frequency, the time range, each column's role, the series and their lengths, the missing
    values, and everything that was left out. It runs no model and writes nothing.

    \b
        dynaprobe inspect sales.csv
        dynaprobe inspect sales.csv --target units --known-covariate promo --fill zero
    """
    try:
        data, grid_error = read_for_inspection(file, **panel, **reading)
    except DynaprobeError as error:
        raise DynaprobeError(append_flag_hints(str(error))) from None
    print_table(summarize_panel(data, is_regular=not grid_error))
    for rows in (
        summarize_columns(data, None if show_all else MAX_COLUMN_ROWS),
        summarize_series(data, None if show_all else MAX_SERIES_ROWS),
    ):
        print_message()
        print_table(rows)
    notes = list(data.report.notes)
    if grid_error:
        notes.append(
            f"Only `read_series` accepts this file; an audit needs a regular time grid. {grid_error}"
        )
    if data.report.targets_inferred:
        notes.append(
            f'No target is named, so all {len(data.target_names):,} numeric columns are targets. Set "target", '
            '"known_covariates" and "past_covariates" to assign roles.'
        )
    if notes:
        print_message("\nNotes")
    for note in notes:
        print_message(append_flag_hints(note), indent="  ")
