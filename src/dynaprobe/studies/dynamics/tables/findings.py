"""The table of findings: three classifications per model and parameter, with the scores that determine them."""

import csv
import io
import math
from typing import TYPE_CHECKING

import xarray as xr

from dynaprobe.core.names import PROVENANCE_ATTRIBUTES
from dynaprobe.studies.common.layout import PARAMETER_DIMS
from dynaprobe.studies.common.probe_controls import (
    compare_with_random_weights,
)
from dynaprobe.studies.common.thresholds import Thresholds
from dynaprobe.studies.dynamics.findings import classify_findings
from dynaprobe.studies.dynamics.tables import columns

if TYPE_CHECKING:
    from dynaprobe.tables.results import Results


LABEL_COLUMNS = ("model", "parameter", "parameter_name", "parameter_law", "parameter_law_name")
FORMULA_PREFIXES = ("=", "+", "-", "@")


def build_findings_table(results: Results, **thresholds: float) -> xr.Dataset:
    scores = results.assemble_table(
        columns.collect_accessibility(results),
        compare_with_random_weights(results, "accessibility", "probes", "accessibility"),
        columns.collect_variance_ratio(results),
        columns.collect_response(results),
        columns.collect_deployment(results),
    )
    return results.assemble_table(classify_findings(scores, Thresholds.parse(thresholds)), scores)


def format_findings_csv(table: xr.Dataset) -> str:
    """Return one CSV row per model and parameter, without the differences between models."""
    table = table.drop_dims("other_model", errors="ignore")
    names = [*LABEL_COLUMNS, *map(str, table.data_vars), *PROVENANCE_ATTRIBUTES]
    frame = table.to_dataframe(PARAMETER_DIMS).reset_index()[names]
    text = io.StringIO()
    csv.writer(text).writerows([names, *(map(_format_cell, row) for row in frame.itertuples(index=False))])
    return text.getvalue()


def _format_cell(value: str | float) -> str:
    if not isinstance(value, str):
        return "" if math.isnan(value) else f"{value:.4g}"
    # A spreadsheet would evaluate such a string as a formula.
    return f"'{value}" if value.lstrip().startswith(FORMULA_PREFIXES) else value
