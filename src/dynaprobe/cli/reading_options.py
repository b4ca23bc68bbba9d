"""The command-line options that say how a file is read, shared by all commands that read one."""

import inspect
import re
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Annotated, Any

import typer

type Command = Callable[..., None]


def _declare(value_type: object, flag: str, metavar: str | None, description: str) -> tuple[str, object]:
    option = typer.Option(flag, metavar=metavar, help=description, show_default=False)
    return flag, Annotated[value_type | None, option]  # type: ignore[operator]


# Each keyword argument of `read_panel`, with its flag and its annotation.
PANEL_OPTIONS = {
    "target": _declare(list[str], "--target", "NAME", "A column to forecast. Repeatable."),
    "known_covariates": _declare(
        list[str], "--known-covariate", "NAME", "A column that is known through the horizon. Repeatable."
    ),
    "past_covariates": _declare(
        list[str], "--past-covariate", "NAME", "A column that is known only up to the forecast. Repeatable."
    ),
    "fill": _declare(
        str, "--fill", "zero", "Replace missing target values and time steps by 0, as for sales data."
    ),
}
READING_OPTIONS = {
    "columns": _declare(list[str], "--columns", "NAME", "A column to read as a series. Repeatable."),
    "time_column": _declare(
        list[str],
        "--time-column",
        "NAME",
        "A column that holds the time, or none for evenly spaced rows. Repeatable.",
    ),
    "id_column": _declare(
        list[str],
        "--id-column",
        "NAME",
        "A column that identifies a long table's series, or none for a wide table. Repeatable.",
    ),
    "missing": _declare(
        list[str], "--missing", "CODE", "An additional code for a missing value, such as 9999. Repeatable."
    ),
    "valid_values": _declare(
        list[str],
        "--valid-value",
        "NUMBER",
        "A number that is data, although it looks like a missing-value code. Repeatable.",
    ),
    "duplicates": _declare(
        str,
        "--duplicates",
        "METHOD",
        "How to merge rows with the same time: sum, mean, first, last or missing.",
    ),
    "frequency": _declare(str, "--frequency", "ALIAS", "The time step, such as h, D, W or MS."),
    "day_first": _declare(bool, "--day-first/--month-first", None, "Whether 01/02/2024 is in February."),
    "time_format": _declare(str, "--time-format", "FORMAT", "The format of the times, such as %d.%m.%Y."),
    "decimal": _declare(str, "--decimal", ".|,", "The decimal separator."),
    "delimiter": _declare(str, "--delimiter", "CHARACTER", "The character between cells, or tab."),
    "header_row": _declare(int, "--header-row", "N", "The line of the column names, from 1; 0 for none."),
    "encoding": _declare(str, "--encoding", "NAME", "The encoding of a text file, such as cp1252."),
    "sheet": _declare(str, "--sheet", "NAME", "The sheet of a workbook."),
}
FLAGS = {name: flag.replace("/", " or ") for name, (flag, _) in (PANEL_OPTIONS | READING_OPTIONS).items()}


def add_reading_options(command: Command) -> Command:
    """Replace the command's parameter `reading` by the flags of `read_series`. It receives the given ones as a dict."""
    return _expand_parameter(command, "reading", READING_OPTIONS)


def add_panel_options(command: Command) -> Command:
    """Replace the command's parameter `panel` by the flags for roles and `--fill`, as `add_reading_options` does."""
    return _expand_parameter(command, "panel", PANEL_OPTIONS)


def _expand_parameter(command: Command, group: str, options: Mapping[str, tuple[str, object]]) -> Command:
    @wraps(command)
    def run_command(**arguments: Any) -> None:
        values = {name: arguments.pop(name, None) for name in options}
        command(
            **arguments, **{group: {name: value for name, value in values.items() if value not in (None, [])}}
        )

    keyword_only = inspect.Parameter.KEYWORD_ONLY
    parameters = []
    for parameter in inspect.signature(command).parameters.values():
        if parameter.name == group:
            parameters += [
                inspect.Parameter(name, keyword_only, default=None, annotation=annotation)
                for name, (_, annotation) in options.items()
            ]
        else:
            parameters.append(parameter.replace(kind=keyword_only))
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def append_flag_hints(text: str, other_flags: Mapping[str, str] | None = None) -> str:
    """Append the flag of each setting that `text` quotes. `other_flags` maps further settings to their flags."""
    flags = FLAGS | dict(other_flags or {})
    mentioned = [flag for name, flag in flags.items() if re.search(rf'(?<![Cc]olumn )"(\w+\.)?{name}"', text)]
    return f"{text} As an option: {', '.join(mentioned)}." if mentioned else text
