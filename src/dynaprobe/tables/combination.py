"""Combines the tables of separate runs: along the models, or along the seeds."""

import os
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.store import get_recorded_settings, open_result
from dynaprobe.stats.intervals import attach_long_name
from dynaprobe.studies.common.layout import NOT_RUN

type TableSource = xr.Dataset | str | os.PathLike[str]

# The labels of these dimensions are numbers, which are sorted. All others keep the order of their first appearance.
NUMERIC_DIMS = ("layer", "rank", "period", "strength")
# Runs that differ in one of these settings do not measure the same quantity.
DEFINING_SETTINGS = ("context", "horizon")


def combine_models(*tables: TableSource) -> xr.Dataset:
    """Concatenate tables of one name along `model`, such as those of small and large models at different sizes.

    The first table supplies the attributes, and the variables that all models share, such as the baselines. The
    coordinate `changed_settings` lists the settings in which each model's table differs from it. The differences
    between models are dropped, because a paired interval needs both models in one run.

    Args:
        *tables: The tables, or the paths of their files. No model may be in two of them.

    Returns:
        A table that `draw_figure` accepts. A cell that a model's table lacks is NaN, with a reason.
    """
    loaded = _load_tables(tables)
    counts = Counter(model for table in loaded for model in table["model"].values.tolist())
    if repeated := [model for model, count in counts.items() if count > 1]:
        raise DynaprobeError(
            f"Several tables have the model {repeated[0]}. Remove it from all but one, with "
            f'table.drop_sel(model=["{repeated[0]}"]).'
        )
    changes = [_describe_changed_settings(table, loaded[0]) for table in loaded]
    aligned = _align_tables(loaded)
    variables = {}
    for name in dict.fromkeys(
        name for table in aligned for name in table.variables if name not in table.dims
    ):
        template = next(table[name].variable for table in aligned if name in table.variables)
        if "model" in template.dims:
            parts = [_get_filled_variable(table, name, template) for table in aligned]
            variables[name] = xr.Variable.concat(parts, "model")
        else:
            variables[name] = _merge_shared_variable(aligned, name, template)
    axes = {dim: aligned[0][dim].variable for dim in aligned[0].indexes if dim != "model"}
    axes["model"] = xr.Variable("model", list(counts), loaded[0]["model"].attrs)
    changed_settings = xr.Variable(
        "model",
        np.repeat(changes, [table.sizes["model"] for table in loaded]),
        {"long_name": "settings that differ from those in the attribute `settings`"},
    )
    combined = xr.Dataset(variables, axes, loaded[0].attrs)
    return combined.set_coords({name for table in loaded for name in table.coords}).assign_coords(
        changed_settings=changed_settings
    )


def compare_seeds(*tables: TableSource) -> xr.Dataset:
    """Stack the scores of runs that differ only in `seed`, which redraws the series and so refits probes and edits.

    Args:
        *tables: Two or more tables of one name, such as each run's `figure6.nc`, or their paths.

    Returns:
        Each score `X` that has an interval and a dimension `model`, with a new first dimension `seed`, and `X_std`,
        its sample standard deviation over the seeds. `plot_result` draws it if it has a dimension `parameter`.
    """
    loaded = _load_tables(tables)
    seeds = [get_recorded_settings(table).get("seed") for table in loaded]
    if None in seeds or len(set(seeds)) < max(2, len(seeds)):
        raise DynaprobeError(
            f"The tables record the seeds {seeds}. Pass two or more tables of different seeds."
        )
    for seed, table in zip(seeds, loaded, strict=True):
        if changes := _describe_changed_settings(table, loaded[0], ignored=("seed",)):
            raise DynaprobeError(
                f"The table of seed {seed} also differs in {changes}. Rerun it with equal settings."
            )
    scores = [
        str(name)
        for name, values in loaded[0].items()
        if "model" in values.dims and all(f"{name}_low" in table for table in loaded)
    ]
    names = [name + suffix for name in scores for suffix in ("", "_low", "_high", "_reason")]
    stacked = xr.concat(
        [table[[name for name in names if name in table]] for table in loaded],
        xr.Variable("seed", seeds, {"long_name": "seed of the run"}),
        data_vars="all",
        coords="minimal",
        compat="override",
        join="inner",
        combine_attrs="override",
    )
    deviations = {
        f"{name}_std": attach_long_name(
            stacked[name].std("seed", ddof=1, skipna=False), f"standard deviation of {name} over the seeds"
        )
        for name in scores
    }
    return stacked.assign(deviations).assign_attrs(kind="seeds")


def _load_tables(sources: Sequence[TableSource]) -> list[xr.Dataset]:
    tables = []
    for source in sources:
        if isinstance(source, xr.Dataset):
            tables.append(source)
        else:
            with open_result(source) as file:
                tables.append(file.load())
    if not tables or any("model" not in table.dims for table in tables):
        raise DynaprobeError(
            'Pass tables that have the dimension "model". To keep it, select with a list: table.sel(model=["ttm-r2"]).'
        )
    if not set.intersection(*(set(table.data_vars) for table in tables)):
        raise DynaprobeError(
            "The tables have no variable in common. Pass tables of one name, such as figure6.nc."
        )
    return [table.drop_dims("other_model", errors="ignore") for table in tables]


def _describe_changed_settings(table: xr.Dataset, base: xr.Dataset, ignored: Sequence[str] = ()) -> str:
    """Return "key=value" for each setting of `table` that `base` records with another value, or not at all."""
    settings, base_settings = (_read_flat_settings(source) for source in (table, base))
    changes = {
        key: value
        for key, value in sorted(settings.items())
        if key not in ignored
        and base_settings.get(key, value if key.startswith("ranges.") else None) != value
    }
    for key in changes.keys() & base_settings.keys():
        if key in DEFINING_SETTINGS or key.startswith("ranges."):
            raise DynaprobeError(
                f"The tables have {key}={base_settings[key]} and {key}={changes[key]}, so their scores are not "
                "comparable. Rerun one with the other's value."
            )
    return ", ".join(f"{key}={value}" for key, value in changes.items())


def _read_flat_settings(table: xr.Dataset) -> dict[str, object]:
    settings = get_recorded_settings(table)
    return {f"ranges.{code}": limits for code, limits in settings.pop("ranges", {}).items()} | settings


def _get_fill_value(name: Hashable, variable: xr.Variable) -> object:
    if variable.dtype.kind in "OUT":
        return NOT_RUN if str(name).endswith("_reason") else ""
    return False if variable.dtype == bool else np.nan


def _align_tables(tables: Sequence[xr.Dataset]) -> list[xr.Dataset]:
    """Reindex `tables` to the union of their labels along every dimension but `model`."""
    axes = {}
    for dim in {dim for table in tables for dim in table.indexes} - {"model"}:
        labels = list(dict.fromkeys(label for table in tables for label in table.indexes.get(dim, ())))
        axes[dim] = sorted(labels) if dim in NUMERIC_DIMS else labels
    return [
        table.reindex(
            {dim: labels for dim, labels in axes.items() if dim in table.dims},
            fill_value={name: _get_fill_value(name, variable) for name, variable in table.variables.items()},
        ).assign_coords({dim: labels for dim, labels in axes.items() if dim not in table.dims})
        for table in tables
    ]


def _get_filled_variable(table: xr.Dataset, name: Hashable, template: xr.Variable) -> xr.Variable:
    if name in table.variables:
        return table[name].variable
    shape = [table.sizes[dim] for dim in template.dims]
    return xr.Variable(template.dims, np.full(shape, _get_fill_value(name, template)), template.attrs)


def _merge_shared_variable(
    tables: Sequence[xr.Dataset], name: Hashable, template: xr.Variable
) -> xr.Variable:
    """Take each element from the first table that has it."""
    merged, fill_value = template.values, _get_fill_value(name, template)
    for table in (table for table in tables if name in table.variables):
        is_missing = np.isnan(merged) if merged.dtype.kind == "f" else merged == fill_value
        merged = np.where(is_missing, table[name].values, merged)
    return template.copy(data=merged)
