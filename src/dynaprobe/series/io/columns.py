"""Give each column that holds neither the time nor an identifier its role, and parse its values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.gaps import is_mostly_monotonic
from dynaprobe.series.io.cells import describe_cell, encode_cells, encode_text_cells, sample_cells
from dynaprobe.series.io.missing_codes import mask_missing_codes
from dynaprobe.series.io.numbers import read_numbers
from dynaprobe.series.io.options import validate_column_names
from dynaprobe.series.io.patterns import (
    CALENDAR_NAMES,
    COUNTER_NAMES,
    UNNAMED,
    CellKind,
    canonicalize_name,
    classify_cell,
    format_names,
    has_time_word,
    is_identifier_name,
    is_target_name,
)
from dynaprobe.series.io.source_table import SourceTable
from dynaprobe.series.panel import LEFT_OUT

# The fields that GluonTS defines as covariates.
DEFAULT_COVARIATE_PREFIXES = {"known_covariates": "feat_dynamic_", "past_covariates": "past_feat_dynamic_"}
MAX_NUMERIC_LABELS = 10
LEFT_OUT_GROUPS = {
    "text": "text columns",
    "no role": "other columns",
    "empty": "empty columns",
    "row numbers or a second clock": "columns that only number the rows",
}


@dataclass(frozen=True)
class ValueColumns:
    """The parsed targets and covariates of a table."""

    values: dict[str, Array]  # float64, one value per row
    targets: list[str]
    known_covariates: list[str]
    past_covariates: list[str]
    categories: dict[str, tuple[str, ...]]
    column_roles: dict[str, str]  # of every column
    targets_inferred: bool


def read_value_columns(
    source: SourceTable,
    kinds: Mapping[str, CellKind],
    key_roles: Mapping[str, str],
    prefers_target_name: bool,
    with_covariates: bool,
    notes: list[str],
) -> ValueColumns:
    """Assign the roles and parse the values.

    Args:
        source: The table and the options.
        kinds: The kind of each column.
        key_roles: The role of each time and identifier column.
        prefers_target_name: Whether a column named "y" or "target" is the only default target.
        with_covariates: Whether the covariate fields of GluonTS get their roles by default.
        notes: Receives what was left out or masked.
    """
    table, options = source.frame, source.options
    remaining_names = table.columns.difference(list(key_roles), sort=False).tolist()
    roles = _get_named_roles(source, remaining_names, with_covariates)
    covariates = [*roles["known_covariates"], *roles["past_covariates"]]
    option = "target" if options.target else "columns"
    named = roles["target"] or [
        name
        for name in validate_column_names(options.columns, remaining_names, "columns")
        if name not in covariates
    ]
    text = {name for name in table if kinds[name] not in ("number", "missing")}
    text |= {
        name
        for name in remaining_names
        if kinds[name] == "number"
        and name not in named
        and _has_mixed_labels(table[name], MAX_NUMERIC_LABELS if name in covariates else 1, options.missing)
    }
    if invalid := [name for name in named if name in text]:
        raise DynaprobeError(f'{format_names(invalid)} holds text, not numbers. Remove it from "{option}".')
    excluded = {*covariates, *text, *source.static_columns, *table.attrs.get("index", ())}
    numeric = [name for name in remaining_names if name not in excluded]
    conventional = [name for name in numeric if prefers_target_name and is_target_name(name)]
    targets = named or conventional or [name for name in numeric if not _is_key_name(name)]

    categorical = [name for name in covariates if _is_categorical(source, name, kinds[name]) or name in text]
    values = read_numbers(
        table[[name for name in (*targets, *covariates) if name not in categorical]], options
    )
    mask_missing_codes(values, options, notes)
    categories = {}
    for name in categorical:
        values[name], labels = _encode_categories(table[name], options.missing)
        if labels:
            categories[name] = labels
    for name in (*roles["target"], *covariates):
        if np.isnan(values[name]).all():
            raise DynaprobeError(f'Column "{name}" has no value. Remove it from the targets and covariates.')

    reasons = {name: "text" if name in text else "no role" for name in remaining_names if name not in values}
    for name in targets:
        if np.isnan(np.fmin.reduce(values[name])):
            reasons[name] = "empty"
        elif not (named or source.layout) and _is_row_counter(name, values[name], remaining_names):
            reasons[name] = "row numbers or a second clock"
    targets = [name for name in targets if name not in reasons]
    reasons = {
        name: reason
        for name, reason in reasons.items()
        if kinds[name] != "missing" or not UNNAMED.fullmatch(name)
    }
    for reason, group in LEFT_OUT_GROUPS.items():
        if names := [name for name in reasons if reasons[name] == reason]:
            notes.append(f"Left out {group}: {format_names(names)}.")
    if not targets:
        remedy = (
            'Check the file, or set "delimiter", "header_row" or "missing". UTF-16 text needs "encoding".'
        )
        raise DynaprobeError(" ".join(["It has no column of numbers to use as a target.", *notes, remedy]))

    column_roles = {**key_roles, **{name: f"{LEFT_OUT} ({reason})" for name, reason in reasons.items()}}
    column_roles |= dict.fromkeys(targets, "target")
    for role in "known", "past":
        for name in roles[f"{role}_covariates"]:
            prefix = f"{key_roles[name]}, " if name in key_roles else ""
            column_roles[name] = f"{prefix}{role} covariate{' (categorical)' if name in categories else ''}"
    return ValueColumns(
        {name: values[name] for name in (*targets, *covariates)},
        targets,
        roles["known_covariates"],
        roles["past_covariates"],
        categories,
        {name: column_roles[name] for name in table if name in column_roles},
        targets_inferred=not (named or conventional) and len(targets) > 1,
    )


def _get_named_roles(
    source: SourceTable, remaining_names: list[str], with_covariates: bool
) -> dict[str, list[str]]:
    """Return the columns of each role option. A time or identifier column may also be a covariate."""
    roles = {"target": validate_column_names(source.options.target, remaining_names, "target")}
    for option in DEFAULT_COVARIATE_PREFIXES:
        names = validate_column_names(getattr(source.options, option), source.frame.columns, option)
        for other, other_names in roles.items():
            if shared := [name for name in names if name in other_names]:
                raise DynaprobeError(
                    f'{format_names(shared)} is named in both "{other}" and "{option}". Keep one role.'
                )
        roles[option] = names
    if with_covariates and not (roles["known_covariates"] or roles["past_covariates"]):
        for option, prefix in DEFAULT_COVARIATE_PREFIXES.items():
            roles[option] = [
                name for name in remaining_names if name.startswith(prefix) and name not in roles["target"]
            ]
    return roles


def _is_key_name(name: str) -> bool:
    return is_identifier_name(name) or canonicalize_name(name) in CALENDAR_NAMES


def _has_mixed_labels(column: pd.Series, max_number_count: int, missing: Sequence[str]) -> bool:
    """Return whether recurring words stand beside few distinct numbers, as in the holiday codes 0, "a" and "b"."""
    if column.dtype.kind in "iuf" or len(set(sample_cells(column, missing))) > 2 * max_number_count + 3:
        return False
    codes, labels = encode_text_cells(column, missing)
    kinds = labels.fillna("").map(classify_cell).to_numpy()
    return bool((kinds == "number").sum() <= max_number_count and (kinds == "text")[codes].sum() > 1)


def _is_categorical(source: SourceTable, name: str, kind: CellKind) -> bool:
    column = source.frame[name]
    if kind == "date":
        raise DynaprobeError(
            f"{describe_cell(column, 0)}. A covariate must hold numbers or labels, not dates."
        )
    has_category_dtype = isinstance(column.dtype, pd.CategoricalDtype) and name not in source.static_columns
    return kind in ("text", "clock") or has_category_dtype


def _encode_categories(column: pd.Series, missing: Sequence[str]) -> tuple[Array, tuple[str, ...]]:
    """Return each row's index into the sorted labels, and the labels. Booleans become 0 and 1, without labels."""
    codes, labels = encode_text_cells(column, missing)
    # In a column of labels, "none" is a label like any other.
    raw_labels = encode_cells(column)[1].str.strip()
    labels = labels.mask((raw_labels.str.lower() == "none") & ~raw_labels.isin(missing), raw_labels)
    if labels.dropna().str.lower().isin(["true", "false"]).all():
        return labels.str.lower().map({"true": 1, "false": 0}).to_numpy(float)[codes], ()
    indices, distinct = pd.factorize(labels, sort=True)
    return np.where(indices < 0, np.nan, indices)[codes], tuple(distinct)


def _is_row_counter(name: str, values: Array, names: list[str]) -> bool:
    """Return whether the column is a second clock, or a saved index, which may have been filtered or sorted."""
    is_unnamed = bool(UNNAMED.fullmatch(name))
    is_counter = is_unnamed or name.lower().rstrip(".") in COUNTER_NAMES
    if len(names) < 2 or not (is_counter or has_time_word(name)):
        return False
    values = values[~np.isnan(values)]
    if not is_counter:
        return len(values) >= 10 and is_mostly_monotonic(values)
    if len(values) < 2 or (values % 1).any():
        return False
    precedes_named_columns = is_unnamed and name == names[0] and not all(map(UNNAMED.fullmatch, names))
    return precedes_named_columns or bool(np.mean(np.abs(np.diff(values)) == 1) > 0.9)
