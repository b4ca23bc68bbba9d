"""The second stage of a backtest: one model's forecasts for one chunk of the plan's series."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from dynaprobe.analysis.backtest.planning import find_times_after_training
from dynaprobe.analysis.backtest.windows import Windows
from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.progress import track_progress
from dynaprobe.core.store import build_dataset
from dynaprobe.models.baselines import Baseline
from dynaprobe.models.fitted import FittedForecaster
from dynaprobe.models.forecaster import MEDIAN_ONLY, Forecaster, InvalidForecastError
from dynaprobe.models.inputs import CovariateInput
from dynaprobe.series.panel import Panel

# One call of `predict_quantiles` receives about this many input values, which bounds the memory of its copies.
MAX_CALL_VALUES = 1 << 21
COVARIATE_ROLES = ("known_covariates", "past_covariates")


class CannotForecastError(DynaprobeError):
    """A model cannot forecast the windows of a backtest. The message is the reason for leaving it out."""


@dataclass(frozen=True)
class WindowForecasts:
    """Forecasts of shape (window, horizon, quantile), the time they took, and the gaps that were interpolated."""

    quantiles: Array
    seconds: float
    interpolated_value_count: int


def forecast_windows(
    model: Forecaster, panel: Panel, plan: xr.Dataset, chunk_index: int = 0, chunk_count: int = 1
) -> xr.Dataset:
    """Forecast the windows of one chunk of series.

    Args:
        model: It receives only the kinds of covariates that it can read.
        panel: The entire panel that `plan` was made from.
        plan: The result of `plan_backtest`.
        chunk_index: The chunk to forecast, from 0 to `chunk_count` − 1.
        chunk_count: The number of chunks, which have about equally many windows. A chunk may be empty.

    Returns:
        `forecast` over (window, horizon, quantile_level), or the result of `record_exclusion` if the model fails.
    """
    if not 0 <= chunk_index < chunk_count:
        raise DynaprobeError(
            f"chunk_index must be from 0 to chunk_count − 1 = {chunk_count - 1}; got {chunk_index}."
        )
    windows = Windows.from_plan(panel, plan)
    first_windows = np.searchsorted(windows.series, windows.series)
    windows = windows[first_windows * chunk_count // len(windows) == chunk_index]
    levels = tuple(plan["quantile_level"].values.tolist()) if model.capabilities.quantiles else MEDIAN_ONLY
    forecaster = WindowForecaster(model, panel, plan, plan.attrs["context"], levels)
    try:
        forecasts = forecaster.predict(windows)
    except CannotForecastError as error:
        cause = error.__cause__
        is_failure = isinstance(cause, InvalidForecastError) or not isinstance(cause, DynaprobeError)
        return record_exclusion(str(error), is_failure)
    ignored_inputs = model.capabilities.list_unsupported_inputs(
        past_covariates=bool(panel.past_covariate_names), known_covariates=bool(panel.known_covariate_names)
    )
    # Only a model with a fixed context length pads a shorter one. The others accept any length, or refuse it.
    min_context = model.limits.min_context if model.limits.min_context == model.limits.max_context else 1
    attributes = {
        "forecast_seconds": forecasts.seconds,
        "interpolated_value_count": forecasts.interpolated_value_count,
        "padded_window_count": int((windows.get_context_lengths(forecaster.context) < min_context).sum()),
        "min_context": min_context,
        "has_quantiles": int(model.capabilities.quantiles),
        "is_joint": int(forecaster.is_joint),
        "revision": model.revision,
        "ignored_inputs": " ".join(sorted(ignored_inputs)),
        "frequency_mismatch": model.describe_frequency_mismatch(
            panel.frequency.alias, plan.attrs["context"], plan.attrs["horizon"]
        ),
        "model_context": min(plan.attrs["context"], model.limits.max_context),
    }
    return build_dataset(
        {"forecast": (("window", "horizon", "quantile_level"), forecasts.quantiles, "forecast quantile")},
        {"quantile_level": ("quantile_level", list(levels), "quantile level")},
        attributes,
    )


def record_exclusion(reason: str, is_failure: bool = False) -> xr.Dataset:
    """Return the chunk of a model that cannot run. `score_backtest` leaves that model out, and reports `reason`.

    `is_failure` marks a model that crashed or returned an invalid forecast, instead of one that refused the data.
    """
    return xr.Dataset(attrs={"exclusion_reason": reason, "exclusion_is_failure": int(is_failure)})


@dataclass(frozen=True)
class WindowForecaster:
    """Cuts a model's inputs out of a panel, and forecasts. No target or past covariate from the cutoff on is read.

    Attributes:
        context: The maximum number of steps before the cutoff that the model sees.
        absent_covariate: A covariate that is withheld from the model, if any.
    """

    model: Forecaster
    panel: Panel
    plan: xr.Dataset
    context: int
    quantile_levels: tuple[float, ...] = MEDIAN_ONLY
    absent_covariate: str | None = None

    @property
    def is_joint(self) -> bool:
        """Whether all targets of a panel series are forecast together, which needs the same windows for each."""
        capabilities, target_count = self.model.capabilities, len(self.panel.target_names)
        is_requested = capabilities.channel_counts or not self.panel.report.targets_inferred
        if target_count == 1 or not (capabilities.multivariate and is_requested):
            return False
        cutoff_rows = Windows.from_plan(self.panel, self.plan).cutoff_row
        return len(np.unique(cutoff_rows)) * target_count == len(cutoff_rows)

    def predict(self, windows: Windows) -> WindowForecasts:
        """Forecast `windows`, or raise `CannotForecastError`."""
        try:
            if isinstance(self.model, FittedForecaster):
                return self._predict_fitted(self.model, windows)
            if not self.is_joint:
                forecasts = self._predict_batches(windows, is_joint=False)
                return replace(forecasts, quantiles=forecasts.quantiles[:, 0])
            _, indices, inverse = np.unique(windows.cutoff_row, return_index=True, return_inverse=True)
            distinct = windows[indices]
            distinct = replace(distinct, first_row=self.panel.offsets[distinct.panel_series])
            forecasts = self._predict_batches(distinct, is_joint=True)
            return replace(forecasts, quantiles=forecasts.quantiles[inverse, windows.target])
        except DynaprobeError as error:
            raise CannotForecastError(str(error)) from error
        except Exception as error:
            # A statistical fit or a user's function rejects data with any type of error. The others are failures
            # of the machine, which must not be cached as a property of the model.
            if self.model.layers or isinstance(error, MemoryError | OSError):
                raise
            raise CannotForecastError(f"{self.model.name} raised {type(error).__name__}: {error}") from error

    def _predict_fitted(self, model: FittedForecaster, windows: Windows) -> WindowForecasts:
        panel, record = self.panel, model.fit_record
        time_indices = windows.cutoff_row + (panel.starts - panel.offsets[:-1])[windows.panel_series]
        if not find_times_after_training(panel.axis[time_indices], record).all():
            raise DynaprobeError(
                f'{model.name} was fitted on data through {record.training_end}. Set "test_start" to a later time.'
            )
        if (
            windows.cutoff_row - windows.first_row > self.context
        ).any() and self.context < model.limits.max_context:
            raise DynaprobeError(
                f'{model.name} reads {model.limits.max_context} steps, but "context" is {self.context}. Raise it.'
            )
        start_time = time.perf_counter()
        quantiles = model.predict_windows(
            panel,
            windows.first_row,
            windows.cutoff_row,
            self.plan.attrs["horizon"],
            self.quantile_levels,
            self.absent_covariate,
        )
        return WindowForecasts(quantiles, time.perf_counter() - start_time, 0)

    def _predict_batches(self, windows: Windows, is_joint: bool) -> WindowForecasts:
        """Return forecasts with a variate axis after the window axis."""
        model, panel, horizon = self.model.require_forecast(), self.panel, self.plan.attrs["horizon"]
        variate_count = len(panel.target_names) if is_joint else 1
        quantiles = np.empty((len(windows), variate_count, horizon, len(self.quantile_levels)))
        seconds, interpolated_count = 0.0, 0
        for indices in track_progress(list(self._split_batches(windows, variate_count)), model.name):
            batch = windows[indices]
            stops = batch.cutoff_row
            starts = stops - batch.get_context_lengths(self.context)
            contexts = [
                panel.targets[slice(None) if is_joint else slice(target, target + 1), start:stop]
                for target, start, stop in zip(batch.target, starts, stops, strict=True)
            ]
            known, past = (self._gather_covariates(role, starts, stops) for role in COVARIATE_ROLES)
            start_time = time.perf_counter()
            quantiles[indices] = model.predict_quantiles(
                contexts,
                horizon,
                self.quantile_levels,
                past_covariates=past,
                known_covariates=known,
                frequency=model.frequency or panel.frequency.alias,
                season=model.season or self._get_season(),
            )
            seconds += time.perf_counter() - start_time
            if not model.capabilities.missing_values:
                interpolated_count += int(np.isnan(np.concatenate(contexts, axis=1)).sum())
        return WindowForecasts(quantiles, seconds, interpolated_count)

    def _get_season(self) -> int | None:
        """Return the season for a baseline. Other models keep their own default, unless the user set a season."""
        season = int(self.plan.attrs["season"])
        is_provided = season > 1 and "season" not in self.plan.attrs["inferred_settings"].split()
        return season if is_provided or isinstance(self.model, Baseline) else None

    def _split_batches(self, windows: Windows, variate_count: int) -> Iterator[Array]:
        """Yield window indices in order of context length, so that a batch needs little padding."""
        lengths = windows.get_context_lengths(self.context)
        channel_count = variate_count + len(self.panel.known_covariates) + len(self.panel.past_covariates)
        output_size = variate_count * self.plan.attrs["horizon"] * len(self.quantile_levels)
        batch_size = max(1, MAX_CALL_VALUES // (channel_count * int(lengths.max(initial=1)) + output_size))
        order = np.argsort(lengths, kind="stable")
        for first in range(0, len(order), batch_size):
            yield order[first : first + batch_size]

    def _gather_covariates(self, role: str, starts: Array, cutoffs: Array) -> CovariateInput | None:
        """Return the covariates of one role for each window, or None if the model gets none."""
        names, values = getattr(self.panel, f"{role.removesuffix('s')}_names"), getattr(self.panel, role)
        future = self.plan.attrs["horizon"] if role == "known_covariates" else 0
        if not getattr(self.model.capabilities, role):
            return None
        columns: dict[str, list[Array]] = {}
        for name, column in zip(names, values, strict=True):
            segments = [
                column[start : cutoff + future] for start, cutoff in zip(starts, cutoffs, strict=True)
            ]
            if name != self.absent_covariate:
                labels = self.panel.categories.get(name)
                columns[name] = (
                    [decode_categories(codes, labels) for codes in segments] if labels else segments
                )
            elif not self._accepts_fewer_covariates():
                columns[name] = [_fill_with_context_mean(segment, future) for segment in segments]
        if columns and np.ptp(cutoffs - starts) == 0 and not columns.keys() & self.panel.categories.keys():
            # One numeric array is validated at once, instead of column by column.
            return np.stack([np.stack(segments) for segments in columns.values()], axis=1)
        return columns or None

    def _accepts_fewer_covariates(self) -> bool:
        """Return whether a covariate can be dropped. A user's function and a channel-mixing TTM expect all of them."""
        is_checkpoint = bool(self.model.layers) and self.model.require_layers().checkpoint is not None
        return is_checkpoint and self.model.capabilities.channel_counts is None


def decode_categories(codes: Array, labels: tuple[str, ...]) -> Array:
    """Return the label of each of a panel's category codes, with None where a code is NaN."""
    return np.array([*labels, None], object)[np.nan_to_num(codes, nan=-1).astype(int)]


def _fill_with_context_mean(segment: Array, future: int) -> Array:
    history = segment[: len(segment) - future]
    observed = history[~np.isnan(history)]
    return np.full(len(segment), observed.mean() if observed.size else 0.0)
