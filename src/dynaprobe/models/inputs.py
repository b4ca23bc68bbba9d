"""Validate the arguments of `predict_quantiles`, and convert them to requests. Imports no torch."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.capabilities import Capabilities
from dynaprobe.models.categorical import encode_covariate
from dynaprobe.models.request import ForecastRequest
from dynaprobe.models.windows import convert_to_float

type SeriesInput = ArrayLike | Sequence[ArrayLike]
type CovariateInput = SeriesInput | Mapping[str, SeriesInput]
# One (channel, time) array per series. Series of equal length are stacked, which spares a loop over them.
type Panel = Array | list[Array]

TARGET_SHAPES = "(series, context) or (series, variate, context), or be a list with one array per series"


@dataclass(frozen=True)
class Targets:
    """The target series. `has_variate_axis` says whether the caller's input had one."""

    panel: Panel
    lengths: Array
    has_variate_axis: bool


def validate_step_count(value: object, name: str) -> int:
    """Return `value` as an int, if it is a positive integer."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise DynaprobeError(f"{name} must be a positive integer; got {value!r}.")
    return int(value)


def validate_quantile_levels(quantile_levels: ArrayLike) -> tuple[float, ...]:
    """Return the levels as a tuple, if there is at least one and all lie in (0, 1)."""
    levels = np.atleast_1d(convert_to_float(quantile_levels, "quantile_levels"))
    if levels.ndim != 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
        raise DynaprobeError(
            f"quantile_levels must be a list of one or more levels in (0, 1); got {levels.tolist()}."
        )
    return tuple(levels.tolist())


def read_targets(x: SeriesInput) -> Targets:
    """Validate `x`: its shapes, that it has no infinity, and that each variate has an observed value."""
    series: Panel
    if isinstance(x, list | tuple) or (isinstance(x, np.ndarray) and x.dtype == object and x.ndim == 1):
        series = [convert_to_float(values, f"Series {index} of x") for index, values in enumerate(x)]
        shapes = [values.shape for values in series]
    else:
        series = convert_to_float(x, "x")
        shapes = [series.shape[1:]] * len(series) if series.ndim else []
    if not shapes or len(shapes[0]) not in (1, 2):
        shape = (len(shapes), *shapes[0]) if shapes else np.shape(series)
        raise DynaprobeError(f"x must have shape {TARGET_SHAPES}; got {shape}. Pass one series as x[None].")
    for index, shape in enumerate(shapes):
        if not shape or shape[:-1] != shapes[0][:-1] or 0 in shape:
            raise DynaprobeError(
                f"Series {index} of x has shape {shape}. Each series needs at least one step, and the same "
                f"number of variates as series 0, which has shape {shapes[0]}."
            )
    panel: Panel
    if len(set(shapes)) == 1:
        panel = np.asarray(series).reshape(len(shapes), -1, shapes[0][-1])
    else:
        panel = [np.atleast_2d(values) for values in series]
    _validate_values(panel, "x", require_observed=True)
    return Targets(panel, np.array([shape[-1] for shape in shapes]), len(shapes[0]) == 2)


def read_covariates(
    covariates: CovariateInput | None, name: str, targets: Targets, future: int, capabilities: Capabilities
) -> Panel:
    """Validate covariates that extend `future` steps beyond each context, and encode their categories."""
    series_count, lengths = len(targets.lengths), targets.lengths + future
    if covariates is None or (isinstance(covariates, Mapping) and not covariates):
        return np.empty((series_count, 0, lengths.max()))
    time_axis = "context + horizon" if future else "context"
    panel: Panel
    if _is_numeric_array(covariates):
        panel = convert_to_float(covariates, name)
        if panel.ndim != 3 or len(panel) != series_count or (lengths != panel.shape[2]).any():
            covariate_count = panel.shape[1] if panel.ndim == 3 else 1
            length = lengths[0] if np.ptp(lengths) == 0 else "each series' own length, so pass a list"
            raise DynaprobeError(
                f"{name} must have shape (series, covariate, {time_axis}) = "
                f"({series_count}, {covariate_count}, {length}); got {panel.shape}."
            )
    else:
        panel = []
        for index, columns in enumerate(_split_series(covariates, name, series_count)):
            label = f"Series {index} of {name}"
            shapes = [_get_shape(column) for column in columns]
            if shapes != [(lengths[index],)] * (len(panel[0]) if panel else len(shapes)):
                expected = (len(panel[0]) if panel else "any", int(lengths[index]))
                received = (len(shapes), *shapes[0]) if len(set(shapes)) == 1 else shapes
                raise DynaprobeError(
                    f"{label} must have shape (covariate, {time_axis}) = ({expected[0]}, {expected[1]}); "
                    f"got {received}."
                )
            target = targets.panel[index]
            encoded = [encode_covariate(column, target, capabilities, label) for column in columns]
            panel.append(np.reshape(encoded, (len(columns), lengths[index])))
    _validate_values(panel, name, require_observed=not capabilities.missing_values)
    return panel


def iterate_length_groups(lengths: Array) -> Iterator[Array]:
    """Yield series indices, sorted by length, in groups whose lengths differ by less than a factor of 2."""
    order = np.argsort(lengths, kind="stable")
    while len(order):
        group_size = np.searchsorted(lengths[order], 2 * lengths[order[0]])
        yield order[:group_size]
        order = order[group_size:]


def stack_padded(panel: Panel, rows: Array, length: int) -> Array:
    """Return a copy of the series `rows`, left-padded with NaN to shape (series, channel, length)."""
    if isinstance(panel, np.ndarray):
        return panel[rows, :, -length:]
    padded = np.full((len(rows), len(panel[0]), length), np.nan)
    for destination, row in zip(padded, rows, strict=True):
        destination[:, length - panel[row].shape[1] :] = panel[row]
    return padded


def interpolate_gaps(request: ForecastRequest) -> None:
    """Fill missing values linearly, in place. Before the first and after the last observation, repeat it."""
    padding = request.target.shape[2] - request.lengths
    for padded in request.target, request.past_covariates, request.known_covariates:
        for row, channel in np.argwhere(np.isnan(padded).sum(2) > padding[:, None]):
            values = padded[row, channel, padding[row] :]
            is_gap = np.isnan(values)
            values[is_gap] = np.interp(np.flatnonzero(is_gap), np.flatnonzero(~is_gap), values[~is_gap])


def fold_variates(request: ForecastRequest) -> ForecastRequest:
    """Return the request with each target variate as a series of its own, with its series' covariates."""
    _, variate_count, context = request.target.shape
    if variate_count == 1:
        return request
    return replace(
        request,
        target=request.target.reshape(-1, 1, context),
        past_covariates=request.past_covariates.repeat(variate_count, 0),
        known_covariates=request.known_covariates.repeat(variate_count, 0),
        lengths=request.lengths.repeat(variate_count),
    )


def _is_numeric_array(values: object) -> bool:
    return (
        str(getattr(values, "dtype", ""))
        .removeprefix("torch.")
        .startswith(("float", "bfloat", "int", "uint"))
    )


def _get_shape(column: Any) -> tuple[int, ...]:
    return tuple(column.shape) if hasattr(column, "shape") else np.array(column, dtype=object).shape


def _split_series(covariates: Any, name: str, series_count: int) -> list[list[Any]]:
    """Return each series' list of covariate columns, with their original types."""

    def split(values: Any, label: str) -> list[Any]:
        count = len(values) if hasattr(values, "__len__") else 0
        if count != series_count:
            raise DynaprobeError(
                f"{label} must have one entry for each of {series_count} series; got {count}."
            )
        return list(np.asarray(values) if hasattr(values, "columns") else values)

    if isinstance(covariates, Mapping):
        by_covariate = [split(values, f'{name}["{key}"]') for key, values in covariates.items()]
        return [list(columns) for columns in zip(*by_covariate, strict=True)]
    return [list(columns) if np.iterable(columns) else [columns] for columns in split(covariates, name)]


def _validate_values(panel: Panel, name: str, require_observed: bool) -> None:
    if isinstance(panel, np.ndarray) and np.isfinite(panel).all():
        return
    for index, values in enumerate(panel):
        if np.isfinite(values).all():
            continue
        if (infinite := np.argwhere(np.isinf(values))).size:
            channel, step = infinite[0]
            raise DynaprobeError(
                f"Series {index} of {name} must hold finite values, or NaN for missing ones; "
                f"got {values[channel, step]} at step {step}."
            )
        if require_observed and (is_empty := np.isnan(values).all(1)).any():
            location = f" in row {is_empty.argmax()}" if len(values) > 1 else ""
            raise DynaprobeError(
                f"Series {index} of {name} has no observed value{location}: expected at least 1, got "
                f"{values.shape[1]} missing values (NaN). Leave it out."
            )
