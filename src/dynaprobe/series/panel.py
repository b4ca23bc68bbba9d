"""The panel: series of unequal lengths on a regular time grid, with targets and covariates."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from difflib import get_close_matches
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError, build_unknown_name_error
from dynaprobe.series.frequency import Frequency
from dynaprobe.series.gaps import classify_steps
from dynaprobe.series.io.options import check_size
from dynaprobe.series.time_axis import TimeAxis

# The variable that holds each role's values, and the dimension that names its columns.
ROLE_DIMENSIONS = {
    "targets": "target",
    "past_covariates": "past_covariate",
    "known_covariates": "known_covariate",
}
MAX_LISTED_SERIES = 10
WIDE_LAYOUT = "one column per series"
LEFT_OUT = "left out"


@dataclass(frozen=True, repr=False)
class ReadingReport:
    """A record of how a source was read. It describes the entire source, also in a selection of its series.

    Attributes:
        source: The file's name.
        layout: How the source arranges its series, such as "long table".
        column_roles: Each column's role, such as "target" or "left out (text)".
        targets_inferred: Whether every remaining numeric column became a target, because none was named.
        row_count: The number of distinct observed (series, time) pairs.
        duplicate_count: The number of rows that were merged into a row with the same series and time.
        inserted_step_count: The number of time steps that had no row, and were inserted.
        filled_value_count: The number of missing target values that `fill` replaced.
        notes: Sentences on everything that was left out, merged, converted or inserted.
    """

    source: str = ""
    layout: str = ""
    column_roles: Mapping[str, str] = field(default_factory=dict)
    targets_inferred: bool = False
    row_count: int = 0
    duplicate_count: int = 0
    inserted_step_count: int = 0
    filled_value_count: int = 0
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return (
            f"ReadingReport({self.source!r}, {self.layout}, {self.row_count:,} rows, {len(self.notes)} notes)"
        )


@dataclass(frozen=True, repr=False, eq=False)
class PanelSeries:
    """One series of a panel. Its arrays are views of the panel's.

    Attributes:
        name: The series' identifier.
        times: `length + future` times. `times.to_source_index()` shows them as the source did.
        targets: Shape (target, length). The last step is the last with an observed target.
        past_covariates: Shape (past_covariate, length).
        known_covariates: Shape (known_covariate, length + future).
    """

    name: str
    times: TimeAxis
    targets: Array
    past_covariates: Array
    known_covariates: Array

    def __len__(self) -> int:
        return self.targets.shape[1]

    def __repr__(self) -> str:
        future_count = self.known_covariates.shape[1] - len(self)
        return f"PanelSeries({self.name!r}, {len(self):,} steps, {future_count:,} future steps)"


@dataclass(frozen=True, repr=False, eq=False)
class Panel:
    """Series with targets and covariates, stored one after another. `read_panel` creates one.

    `panel[0]` and `panel["name"]` return a `PanelSeries`. Step `t` of series `i` is row `offsets[i] + t` of the
    value arrays, and its time is `axis.values[starts[i] + t]`. Values are float64, and NaN means missing.

    Attributes:
        series_names: Shape (series,). Several identifier columns are joined with "/".
        offsets: Shape (series + 1,). The first row of each series, and the total row count.
        lengths: Shape (series,). The steps through the last observed target. Later rows hold known covariates.
        starts: Shape (series,). The index in `axis` of each series' first time.
        axis: The times of all series. It is one increasing grid if the series share a clock.
        targets: Shape (target, row).
        past_covariates: Shape (past_covariate, row).
        known_covariates: Shape (known_covariate, row).
        categories: The labels of each categorical covariate, whose values are indices into these labels.
        frequency: The step, with its pandas `alias` and its usual `season`.
        report: How the source was read.
    """

    series_names: Array
    offsets: Array
    lengths: Array
    starts: Array
    axis: TimeAxis
    targets: Array
    past_covariates: Array
    known_covariates: Array
    target_names: tuple[str, ...]
    past_covariate_names: tuple[str, ...]
    known_covariate_names: tuple[str, ...]
    categories: Mapping[str, tuple[str, ...]]
    frequency: Frequency
    report: ReadingReport

    def __len__(self) -> int:
        return len(self.series_names)

    def __iter__(self) -> Iterator[PanelSeries]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, key: int | str) -> PanelSeries:
        index = self.get_index(key) if isinstance(key, str) else range(len(self))[key]
        first, stop = self.offsets[index : index + 2]
        history = slice(first, first + self.lengths[index])
        return PanelSeries(
            str(self.series_names[index]),
            self.axis[self.starts[index] : self.starts[index] + stop - first],
            self.targets[:, history],
            self.past_covariates[:, history],
            self.known_covariates[:, first:stop],
        )

    def __repr__(self) -> str:
        return (
            f"Panel({len(self):,} series, {self.frequency}, targets={len(self.target_names)}, "
            f"known_covariates={len(self.known_covariate_names)}, past_covariates={len(self.past_covariate_names)})"
        )

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {name: index for index, name in enumerate(self.series_names.tolist())}

    def get_index(self, name: str) -> int:
        """Return the index of the series `name`, or raise an error that suggests the nearest name."""
        if name not in self._indices:
            nearest = get_close_matches(name, self._indices, n=MAX_LISTED_SERIES, cutoff=0)
            raise build_unknown_name_error("series", name, nearest)
        return self._indices[name]

    def select(self, series: slice | Sequence[int] | Sequence[str] | Array) -> Self:
        """Return the series with these indices or names. Consecutive series share memory with this panel."""
        if isinstance(series, slice):
            indices = np.arange(len(self))[series]
        else:
            keys = [self.get_index(key) if isinstance(key, str) else key for key in series]
            indices = np.arange(len(self))[keys]
        first_rows, row_counts = self.offsets[indices], np.diff(self.offsets)[indices]
        is_consecutive = len(indices) and (np.diff(indices) == 1).all()
        rows = (
            slice(first_rows[0], first_rows[0] + row_counts.sum())
            if is_consecutive
            else concatenate_ranges(first_rows, row_counts)
        )
        return replace(
            self,
            series_names=self.series_names[indices],
            offsets=np.append(0, row_counts.cumsum()),
            lengths=self.lengths[indices],
            starts=self.starts[indices],
            **{role: getattr(self, role)[:, rows] for role in ROLE_DIMENSIONS},
        )

    def split_targets(self) -> Self:
        """Return a panel with one target, "value", and one series for each observed (series, target) pair.

        Each new series spans its own first to last observation, and has a copy of the covariates.
        """
        if len(self.target_names) == 1:
            return self
        ranges = [find_true_ranges(~np.isnan(values), self.offsets) for values in self.targets]
        first_rows, stops = np.stack(ranges, axis=-1)
        series, target = np.nonzero(stops > first_rows)
        first_rows, stops = first_rows[series, target], stops[series, target]
        row_counts = (self.offsets[series + 1] if self.known_covariate_names else stops) - first_rows
        rows = concatenate_ranges(first_rows, row_counts)
        return replace(
            self,
            series_names=np.array(self._list_channel_names(), object).reshape(len(self), -1)[series, target],
            offsets=np.append(0, row_counts.cumsum()),
            lengths=stops - first_rows,
            starts=self.starts[series] + first_rows - self.offsets[series],
            targets=self.targets[np.repeat(target, row_counts), rows][None],
            past_covariates=self.past_covariates[:, rows],
            known_covariates=self.known_covariates[:, rows],
            target_names=("value",),
        )

    def get_times(self, index: int, step_count: int) -> TimeAxis:
        """Return the first `step_count` times of series `index`, continued on the grid beyond its last row."""
        times = self[index].times
        if (extra_count := step_count - len(times.values)) <= 0:
            return times[:step_count]
        later = self.frequency.generate_times(times.clock[-1:], extra_count + 1)[1:]
        return times.extend(later + (times.values[-1] - times.clock[-1]))

    def to_channels(self) -> xr.DataArray:
        """Return the targets as (time, channel), as `read_series` does: a time without any value has no row."""
        has_common_clock = bool((self.axis.values[1:] > self.axis.values[:-1]).all())
        starts = self.starts if has_common_clock else np.zeros(len(self), int)
        step_count = int((starts + self.lengths).max())
        check_size(step_count * len(self) * len(self.target_names))
        values = np.full((step_count, len(self), len(self.target_names)), np.nan)
        for index, (first, start, length) in enumerate(zip(self.offsets, starts, self.lengths, strict=False)):
            values[start : start + length, index] = self.targets[:, first : first + length].T
        rows = np.flatnonzero(~np.isnan(values).all(axis=(1, 2)))
        times = self.axis[rows] if has_common_clock else TimeAxis.from_naive(rows)
        history = concatenate_ranges(self.offsets[:-1], self.lengths)
        return build_channel_array(
            values[rows].reshape(len(rows), -1),
            times,
            self._list_channel_names(),
            np.arange(len(rows)),
            int(np.isnan(self.targets)[:, history].sum()),
            self.frequency,
            self.report,
        )

    def _list_channel_names(self) -> list[str]:
        if self.report.layout == WIDE_LAYOUT and len(self) == 1 and self.target_names != ("value",):
            return list(self.target_names)
        return join_channel_names(self.series_names.tolist(), self.target_names)

    def to_dataset(self) -> xr.Dataset:
        """Return the panel as a Dataset that netCDF can store. `Panel.from_dataset` is the inverse."""
        variables: dict[str, tuple[object, ...]] = {
            "row_count": ("series", np.diff(self.offsets), {"long_name": "rows of the series"}),
            "length": ("series", self.lengths, {"long_name": "steps through the last observed target"}),
            "start": ("series", self.starts, {"long_name": "index of the first time"}),
        }
        coordinates = {"series": self.series_names, **self.axis.to_coordinates()}
        for role, dimension in ROLE_DIMENSIONS.items():
            if names := getattr(self, f"{dimension}_names"):
                variables[role] = (
                    (dimension, "row"),
                    getattr(self, role),
                    {"long_name": role.replace("_", " ")},
                )
                coordinates[dimension] = np.array(names, object)
        metadata = {
            "categories": self.categories,
            "frequency": asdict(self.frequency),
            "report": asdict(self.report),
        }
        return xr.Dataset(variables, coordinates, {"panel": json.dumps(metadata)})

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset, series: slice = slice(None)) -> Self:
        """Restore a panel from `to_dataset`. Of a file that is open, only the consecutive `series` are loaded."""
        if "panel" not in dataset.attrs:
            raise DynaprobeError("The dataset was not written by Panel.to_dataset. Read it with read_panel.")
        metadata = json.loads(dataset.attrs["panel"])
        first, stop, stride = series.indices(dataset.sizes["series"])
        if stride != 1:
            raise DynaprobeError(f"series has the step {stride}, but must be consecutive. Use Panel.select.")
        offsets = np.append(0, dataset["row_count"].values.cumsum())[first : max(first, stop) + 1]
        dataset = dataset.isel(series=series, row=slice(offsets[0], offsets[-1]))
        roles: dict[str, Any] = {}
        for role, dimension in ROLE_DIMENSIONS.items():
            roles[role] = dataset[role].values if role in dataset else np.empty((0, dataset.sizes["row"]))
            roles[f"{dimension}_names"] = tuple(dataset[dimension].values.tolist() if role in dataset else ())
        axis = TimeAxis.from_xarray(dataset)
        if axis.values.dtype.kind == "M":
            axis = replace(axis, values=axis.values.astype("M8[us]"), clock=axis.clock.astype("M8[us]"))
        frequency, report = metadata["frequency"], metadata["report"]
        return cls(
            series_names=dataset["series"].values.astype(object),
            offsets=offsets - offsets[0],
            lengths=dataset["length"].values,
            starts=dataset["start"].values,
            axis=axis,
            categories={name: tuple(labels) for name, labels in metadata["categories"].items()},
            frequency=Frequency(**frequency | {"closed_slots": tuple(map(tuple, frequency["closed_slots"]))}),
            report=ReadingReport(**report | {"notes": tuple(report["notes"])}),
            **roles,
        )


def concatenate_ranges(starts: Array, counts: Array) -> Array:
    """Return the concatenation of `arange(start, start + count)` for each start and count."""
    indices = np.repeat(starts - (counts.cumsum() - counts), counts)
    indices += np.arange(len(indices))
    return indices


def find_true_ranges(mask: Array, offsets: Array) -> tuple[Array, Array]:
    """Return the half-open range from the first to the last True in each segment of `mask`; empty if it has none."""
    if mask[offsets[:-1]].all() and mask[offsets[1:] - 1].all():
        return offsets[:-1], offsets[1:]
    indices = np.append(np.flatnonzero(mask), len(mask))
    bounds = np.searchsorted(indices, offsets)
    has_true = bounds[1:] > bounds[:-1]
    firsts, stops = indices[bounds[:-1]], indices[bounds[1:] - 1] + 1
    return np.where(has_true, firsts, offsets[:-1]), np.where(has_true, stops, offsets[:-1])


def join_channel_names(series_names: Sequence[str], column_names: Sequence[str]) -> list[str]:
    """Return "series/column" for each pair, or the series names alone if there is one column."""
    if len(column_names) == 1:
        return list(series_names)
    return [f"{series}/{column}" for series in series_names for column in column_names]


def build_channel_array(
    values: Array,
    times: TimeAxis,
    channels: list[str],
    rows: Array,
    missing_count: int,
    frequency: Frequency,
    report: ReadingReport,
) -> xr.DataArray:
    """Return the documented result of `read_series` for `values` of shape (time, channel)."""
    left_out = (name for name, role in report.column_roles.items() if role.startswith(LEFT_OUT))
    return xr.DataArray(
        values,
        dims=("time", "channel"),
        coords={
            **times.to_coordinates(),
            "channel": ("channel", channels, {"long_name": "channel"}),
            "row": ("time", rows, {"long_name": "position among the source's rows, in time order"}),
        },
        name="value",
        attrs={
            "long_name": "observed value",
            "gaps": int(classify_steps(times.values, times.clock).gaps.sum()),
            "repeated_timestamps": report.duplicate_count,
            "missing_values": missing_count,
            "left_out": ", ".join(sorted(left_out, key=lambda name: "text" not in report.column_roles[name])),
            "notes": " ".join(report.notes),
            "source": report.source,
            "frequency": frequency.alias or "",
        },
    )
