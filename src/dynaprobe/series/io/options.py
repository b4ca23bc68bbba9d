"""The options of the readers, and the size limit."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypedDict, get_args

from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.series.io.patterns import normalize_name

if TYPE_CHECKING:
    import xarray as xr
    from numpy.typing import ArrayLike

    from dynaprobe.series.panel import Panel

MAX_VALUE_COUNT = 250_000_000
# Identifiers, times and text are not values, but they take memory too.
MAX_CELLS_PER_VALUE = 4
NO_COLUMN = "none"
PANEL_OPTIONS = ("target", "known_covariates", "past_covariates", "fill")


class ArrowStream(Protocol):
    """A table with the Arrow C stream interface, as pandas, polars and pyarrow tables have."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


type SeriesSource = str | os.PathLike[str] | Panel | ArrowStream | xr.DataArray | xr.Dataset | ArrayLike
type ColumnNames = str | Sequence[str] | None
DuplicatePolicy = Literal["missing", "first", "last", "sum", "mean"]
FillPolicy = Literal["zero"]


class ReadingArguments(TypedDict, total=False):
    """The keyword arguments of `read_series`, which documents them."""

    missing: Sequence[str | float]
    valid_values: Sequence[str | float]
    columns: ColumnNames
    time_column: ColumnNames
    id_column: ColumnNames
    duplicates: DuplicatePolicy | None
    frequency: str | None
    day_first: bool | None
    time_format: str | None
    decimal: str | None
    delimiter: str | None
    header_row: int | None
    encoding: str
    sheet: str | None


class PanelArguments(ReadingArguments, total=False):
    """The keyword arguments of `read_panel`, which documents them."""

    target: ColumnNames
    known_covariates: ColumnNames
    past_covariates: ColumnNames
    fill: FillPolicy | None


@dataclass(frozen=True)
class ReadingOptions:
    """Validated `PanelArguments`, with each list of names or codes as a tuple of strings."""

    missing: tuple[str, ...] = ()
    valid_values: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    time_column: tuple[str, ...] = ()
    id_column: tuple[str, ...] = ()
    target: tuple[str, ...] = ()
    known_covariates: tuple[str, ...] = ()
    past_covariates: tuple[str, ...] = ()
    fill: FillPolicy | None = None
    duplicates: DuplicatePolicy | None = None
    frequency: str | None = None
    day_first: bool | None = None
    time_format: str | None = None
    decimal: str | None = None
    delimiter: str | None = None
    header_row: int | None = None
    encoding: str = "utf-8"
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise DynaprobeError(f'"decimal" is "{self.decimal}". Set it to "." or ",".')
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise DynaprobeError(f'"delimiter" is "{self.delimiter}". Set it to one character, or "tab".')
        if self.header_row is not None and self.header_row < 0:
            raise DynaprobeError(f'"header_row" is {self.header_row}. Count rows from 1; 0 means no header.')
        for option, policy in ("fill", FillPolicy), ("duplicates", DuplicatePolicy):
            if (value := getattr(self, option)) not in (None, *get_args(policy)):
                raise build_unknown_name_error(f'"{option}" value', value, get_args(policy))

    @property
    def value_columns(self) -> tuple[str, ...]:
        """The columns that an option names as a channel, a target or a covariate."""
        return (*self.columns, *self.target, *self.known_covariates, *self.past_covariates)


def parse_options(arguments: PanelArguments | ReadingArguments) -> ReadingOptions:
    """Validate the keyword arguments of a reader."""
    defaults = {field.name: field.default for field in fields(ReadingOptions)}
    values: dict[str, Any] = {}
    for name, value in dict[str, Any](arguments).items():
        if name not in defaults:
            raise build_unknown_name_error("reading option", name, defaults)
        values[name] = to_string_tuple(value) if defaults[name] == () else value
    if values.get("delimiter") in ("tab", r"\t"):
        values["delimiter"] = "\t"
    return ReadingOptions(**values)


def to_string_tuple(value: str | float | Sequence[str | float] | None) -> tuple[str, ...]:
    """Convert None, one name or code, or several to a tuple of strings."""
    if value is None:
        return ()
    return (str(value),) if isinstance(value, str | float | int) else tuple(map(str, value))


def validate_column_names(names: Sequence[str], columns: Sequence[str], option: str) -> list[str]:
    """Return the distinct `names` as `columns` spells them. `option` is the option that holds them."""
    normalized = list(dict.fromkeys(map(normalize_name, names)))
    for name in normalized:
        if name not in columns:
            raise build_unknown_name_error(
                "column", name, list(columns)[:50], hint=f'It is named in "{option}".'
            )
    return normalized


def check_size(value_count: int, cell_count: int = 0) -> None:
    """Refuse a source with too many numeric values, or with too many cells of any kind."""
    if value_count > MAX_VALUE_COUNT:
        limit = f"{MAX_VALUE_COUNT / 1e6:g} million values"
    elif cell_count > MAX_VALUE_COUNT * MAX_CELLS_PER_VALUE:
        limit = f"{MAX_VALUE_COUNT * MAX_CELLS_PER_VALUE / 1e6:g} million cells"
    else:
        return
    raise DynaprobeError(
        f"It holds more than the limit of {limit}. Save a copy with fewer series, fewer columns or a shorter period."
    )
