"""The sections `reading` and `panel` of the settings."""

from typing import Annotated, Literal

from pydantic import Field

from dynaprobe.core.config import NULLABLE, ConfigSection, Strings


class ReadingConfig(ConfigSection):
    """How your files are read. A null setting is inferred from the file, and an ambiguous file gives an error."""

    missing: Strings = []
    """Additional codes for a missing value, such as [9999]."""
    columns: Annotated[Strings | None, NULLABLE] = None
    """The columns to read as series."""
    time_column: Annotated[Strings | None, NULLABLE] = None
    """The column or columns that hold the time. With "none", the rows are taken as evenly spaced."""
    id_column: Annotated[Strings | None, NULLABLE] = None
    """The column or columns that identify the series of a long table, or "none" for a wide table."""
    day_first: Annotated[bool | None, NULLABLE] = None
    """Whether 01/02/2024 is in February."""
    time_format: Annotated[str | None, NULLABLE] = None
    """A strptime format, such as "%d.%m.%Y"."""
    decimal: Annotated[Literal[".", ","] | None, NULLABLE] = None
    """The decimal separator, which is a point or a comma."""
    delimiter: Annotated[str | None, NULLABLE] = None
    """The column delimiter: one character, or the word tab."""
    header_row: Annotated[Annotated[int, Field(ge=0)] | None, NULLABLE] = None
    """The line number of the header, counted from 1, or 0 for a file without one."""
    encoding: str = "utf-8"
    """The text encoding."""
    sheet: Annotated[str | None, NULLABLE] = None
    """The name of a workbook's sheet."""
    valid_values: Strings = []
    """Numbers that are data, although they look like a code for a missing value."""
    duplicates: Annotated[Literal["sum", "mean", "first", "last", "missing"] | None, NULLABLE] = None
    """How rows with the same series and time are merged: sum, mean, first, last or missing."""
    frequency: Annotated[str | None, NULLABLE] = None
    """The time step as a pandas alias, such as h, D or MS."""


class PanelConfig(ConfigSection):
    """The roles of the columns in your files. Without a target, every remaining numeric column is one."""

    target: Annotated[Strings | None, NULLABLE] = None
    """The columns to forecast."""
    known_covariates: Strings = []
    """The columns that are known through the horizon, such as planned promotions."""
    past_covariates: Strings = []
    """The columns that are known only up to the time of a forecast, such as footfall."""
    fill: Annotated[Literal["zero"] | None, NULLABLE] = None
    """With "zero", missing target values and missing time steps become 0, as sales data needs."""
