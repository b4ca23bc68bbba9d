"""Aligns per-model results on shared axes, with NaN and a reason wherever a cell has no value."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from dynaprobe.laws.law import STEP_NAMES, Law
from dynaprobe.series.components import COMPONENTS
from dynaprobe.stats.intervals import (
    INTERVAL_LONG_NAME_SUFFIXES,
    attach_long_name,
    build_reason_variable,
    paired_differences,
)
from dynaprobe.studies.common.layout import NOT_RUN, PARAMETER_DIMS, Dims

# The kind of result, the model name, and the law code or data set name. An element that does not apply is "".
type ResultKey = tuple[str, str, str]

ZERO_DIVISOR = "the measure's divisor is zero or undefined here"
# These dimensions are aligned by index, because their labels differ between models.
POSITIONAL_DIMS = ("layer", "draw", "horizon")
# The results of different models or laws may have different labels along these dimensions.
SORTED_DIMS = ("rank", "period")
# These dimensions may be padded with NaN, which needs no reason.
PADDED_DIMS = (*POSITIONAL_DIMS, "time", "rank", "predicted", "along")
# A measure without a reason variable takes the reason of its file's main measure.
MAIN_MEASURES = ("accessibility", "decodability", "response", "probe_r", "gain")
# The labels of an axis that no result has, so that its variables still have cells for their reasons.
DEFAULT_AXIS_LABELS: dict[str, Sequence[Hashable]] = {
    "step": list(STEP_NAMES),
    "component": COMPONENTS,
    "strength": [1.0],
    "rank": [1],
    "period": [4],
    "noise_factor": [1.0],
}
AXIS_NAMES = {
    "model": "model",
    "other_model": "model that is subtracted",
    "law": "law code",
    "predicted": "law that the probe names",
    "parameter": "parameter code",
    "along": "parameter whose reference the edit is scored against",
    "dataset": "data set",
    "component": "injected component",
    "strength": "RMS of the component, in standard deviations of the context",
    "step": "size of the parameter's step",
    "noise_factor": "factor on the noise that the observer assumes",
    "layer": "position among the model's layers that were studied",
    "rank": "rank of the shared subspace",
    "period": "period of the sinusoid, in steps",
    "time": "step, counted from the first one forecast",
    "horizon": "step of the forecast",
}


@dataclass(frozen=True, repr=False)
class Results:
    """The per-model results that tables are built from.

    Attributes:
        files: The results by (kind, model name, law code or data set name). A missing result counts as not run.
        models: The labels of the dimension `model`.
        laws: The laws that label the dimensions `law` and `parameter`.
        datasets: The labels of the dimension `dataset`.
    """

    files: Mapping[ResultKey, xr.Dataset]
    models: Sequence[str] = ()
    laws: Sequence[Law] = ()
    datasets: Sequence[str] = ()

    def __repr__(self) -> str:
        sources = [*(law.code for law in self.laws), *self.datasets]
        return f"<Results: {len(self.files)} files, models {list(self.models)}, sources {sources}>"

    def select_results(self, kind: str, *, applicable: bool = True) -> dict[tuple[str, str], xr.Dataset]:
        """Return the results of one `kind` by (model, source). With `applicable=False`, return the skipped ones."""
        return {
            (model, source): result
            for (result_kind, model, source), result in self.files.items()
            if result_kind == kind and ("not_applicable" not in result.attrs) == applicable
        }

    def get_axis_labels(self, dim: str) -> list[Hashable]:
        """Return the labels that the dimension `dim` has in every table."""
        laws, parameters = [law.code for law in self.laws], [code for law in self.laws for code in law.codes]
        declared_labels = {"model": self.models, "dataset": self.datasets, "law": laws, "predicted": laws}
        declared_labels |= {"parameter": parameters, "along": parameters}
        if dim in declared_labels:
            return list(declared_labels[dim])
        if dim in POSITIONAL_DIMS:
            return list(range(max([1, *(result.sizes.get(dim, 0) for result in self.files.values())])))
        indexes = (result.get_index(dim) for result in self.files.values() if dim in result.dims)
        labels = list(dict.fromkeys(label for index in indexes for label in index))
        return list((sorted(labels) if dim in SORTED_DIMS else labels) or DEFAULT_AXIS_LABELS.get(dim, []))

    def align_values(
        self,
        entries: Iterable[tuple[tuple[str, str], xr.DataArray | str | float]],
        dims: Dims,
        fill: str | float,
    ) -> xr.DataArray:
        """Write the values of each (model, source) into one array, broadcast along the `dims` that they lack."""
        axes = {dim: self.get_axis_labels(dim) for dim in dims}
        indices = {dim: {label: index for index, label in enumerate(axis)} for dim, axis in axes.items()}
        is_text, codes = isinstance(fill, str), {law.code: law.codes for law in self.laws}
        values = np.full([len(axis) for axis in axes.values()], fill, object if is_text else float)
        for (model, source), entry in entries:
            entry = entry if isinstance(entry, xr.DataArray) else xr.DataArray(entry)
            labels: dict[Any, Any] = axes | {
                "model": [model],
                "dataset": [source],
                "parameter": codes.get(source),
            }
            for dim in entry.dims:
                labels[dim] = range(entry.sizes[dim]) if dim in POSITIONAL_DIMS else entry.get_index(dim)
            selection = [np.array([indices[dim][label] for label in labels[dim]], int) for dim in dims]
            values[np.ix_(*selection)] = entry.variable.set_dims(dims).values
        return xr.DataArray(values.astype(str) if is_text else values, axes, dims)

    def stack_variable(
        self, kind: str, variable: str, dims: Dims = PARAMETER_DIMS, fill: str | float = np.nan
    ) -> xr.DataArray:
        """Stack one variable of all results of a `kind`. "gain[fixed]" selects a label of its dimension `kind`."""
        return self.align_values(
            (
                (cell, _select_variable(result, variable))
                for cell, result in self.select_results(kind).items()
            ),
            dims,
            fill,
        )

    def collect_labels(
        self, kind: str, variable: str, long_name: str, dims: Dims = PARAMETER_DIMS
    ) -> xr.DataArray:
        """Stack a string variable, with "" for missing results."""
        return attach_long_name(self.stack_variable(kind, variable, dims, fill=""), long_name)

    def collect_measure(
        self,
        name: str,
        kind: str,
        variable: str,
        long_name: str,
        dims: Dims = PARAMETER_DIMS,
        *,
        interval: bool = True,
    ) -> xr.Dataset:
        """Return `variable` as `name`, with its interval and `name_reason`.

        If `dims` lacks "model", all models share the value.
        """
        suffixes = INTERVAL_LONG_NAME_SUFFIXES if interval else {"": ""}
        values = {
            name + suffix: attach_long_name(
                self.stack_variable(kind, _add_suffix(variable, suffix), dims), long_name + long_name_suffix
            )
            for suffix, long_name_suffix in suffixes.items()
        }
        undefined = values[f"{name}_low" if interval else name].isnull()
        return xr.Dataset(
            values | dict(build_reason_variable(name, self._collect_reasons(kind, variable, undefined)))
        )

    def collect_draws(self, kind: str, variable: str, dims: Dims = PARAMETER_DIMS) -> xr.DataArray:
        """Stack the bootstrap draws of `variable`, with the dimensions (*dims, draw)."""
        return self.stack_variable(kind, _add_suffix(variable, "_draws"), (*dims, "draw")).drop_vars("draw")

    def collect_with_differences(
        self, name: str, kind: str, variable: str, long_name: str, dims: Dims = PARAMETER_DIMS
    ) -> xr.Dataset:
        """Return a measure and `name_difference`, which is each model minus each other, with a paired interval."""
        differences = paired_differences(
            self.collect_draws(kind, variable, dims),
            f"{name}_difference",
            f"{long_name}: model minus other model",
        )
        return self.collect_measure(name, kind, variable, long_name, dims).assign(differences)

    def assemble_table(
        self, *groups: Mapping[Hashable, xr.DataArray] | Mapping[str, xr.DataArray]
    ) -> xr.Dataset:
        """Merge groups of variables, and add the axis descriptions and each model's checkpoint."""
        table = xr.Dataset({name: variable for group in groups for name, variable in group.items()})
        parameters = [(law, parameter) for law in self.laws for parameter in law.parameters]
        coords = {
            "checkpoint": ("model", self._collect_model_attribute("checkpoint"), "checkpoint"),
            "revision": ("model", self._collect_model_attribute("revision"), "revision of the checkpoint"),
            "law_name": ("law", [law.name for law in self.laws], "law"),
            "parameter_name": ("parameter", [parameter.name for _, parameter in parameters], "parameter"),
            "parameter_law": (
                "parameter",
                [law.code for law, _ in parameters],
                "code of the parameter's law",
            ),
            "parameter_law_name": ("parameter", [law.name for law, _ in parameters], "the parameter's law"),
        }
        for name, (dim, labels, long_name) in coords.items():
            if dim in table.dims:
                table.coords[name] = dim, np.array(labels, str), {"long_name": long_name}
        for dim in AXIS_NAMES.keys() & table.sizes.keys():
            table[dim].attrs["long_name"] = AXIS_NAMES[dim]
        return table

    def _collect_model_attribute(self, attribute: str) -> list[str]:
        values_by_model = {
            key[1]: file.attrs[attribute] for key, file in self.files.items() if attribute in file.attrs
        }
        return [values_by_model.get(model, "") for model in self.models]

    def _collect_reasons(self, kind: str, variable: str, undefined: xr.DataArray) -> xr.DataArray:
        recorded_reasons = {
            cell: _get_recorded_reason(result, variable) for cell, result in self.select_results(kind).items()
        }
        recorded_dims = {dim for reason in recorded_reasons.values() for dim in reason.dims}
        undefined = undefined.all(
            [dim for dim in undefined.dims if dim in PADDED_DIMS and dim not in recorded_dims]
        )
        entries = [
            (cell, file.attrs["not_applicable"])
            for cell, file in self.select_results(kind, applicable=False).items()
        ]
        entries += [
            (cell, reason.isel({dim: 0 for dim in reason.dims if dim not in undefined.dims}))
            for cell, reason in recorded_reasons.items()
        ]
        reasons = self.align_values(entries, tuple(map(str, undefined.dims)), NOT_RUN)
        return reasons.where(reasons != "", ZERO_DIVISOR).where(undefined, "")


def _select_variable(result: xr.Dataset, variable: str) -> xr.DataArray:
    name, _, kind = variable.rstrip("]").partition("[")
    return result[name].sel(kind=kind) if kind else result[name]


def _add_suffix(variable: str, suffix: str) -> str:
    name, bracket, kind = variable.partition("[")
    return name + suffix + bracket + kind


def _get_recorded_reason(result: xr.Dataset, variable: str) -> xr.DataArray:
    names = (f"{name}_reason" for name in (variable.partition("[")[0], *MAIN_MEASURES))
    return next((result[name] for name in names if name in result), xr.DataArray(""))
