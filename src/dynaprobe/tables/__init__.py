"""Builds any registered table from per-model results."""

lazy import xarray as xr

from dynaprobe.core.errors import build_unknown_name_error
from dynaprobe.studies.registry import STUDIES
lazy from dynaprobe.tables.combination import combine_models, compare_seeds
lazy from dynaprobe.tables.results import Results

__all__ = ["TABLES", "build_table", "combine_models", "compare_seeds"]

TABLES = {name: spec for study in STUDIES for name, spec in study.tables.items()}


def build_table(name: str, results: Results, **options: object) -> xr.Dataset:
    """Build the table that the workflow writes to `results/NAME.nc`.

    Args:
        name: A key of `TABLES`, such as "figure6".
        results: The per-model results that the table reads.
        **options: The table's settings, each named by the last part of its dotted key.
    """
    if name not in TABLES:
        raise build_unknown_name_error("table", name, TABLES)
    return TABLES[name].load_builder()(results, **options)
