"""Forecast the windows of a backtest with a concept forecaster."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.panel import Panel
from dynaprobe.studies.concepts.columns import find_column
from dynaprobe.studies.concepts.forecast_window import validate_time_step
from dynaprobe.studies.concepts.forecaster import ConceptForecaster
from dynaprobe.studies.concepts.panel_windows import gather_panel_windows
from dynaprobe.studies.concepts.quantiles import compute_quantile_forecast
from dynaprobe.studies.concepts.windows import ConceptWindows, compute_max_window_count


def forecast_panel_windows(
    model: ConceptForecaster,
    panel: Panel,
    first_rows: Array,
    cutoff_rows: Array,
    horizon: int,
    quantile_levels: Sequence[float],
    absent_covariate: str | None,
) -> Array:
    """Implement `FittedForecaster.predict_windows`."""
    _validate_panel(model, panel, horizon)
    quantiles = np.empty((len(cutoff_rows), horizon, len(quantile_levels)))
    is_absent = np.array([find_column(panel, channel) == absent_covariate for channel in model.task.channels])
    batch_size = compute_max_window_count(model.task)
    for start in range(0, len(cutoff_rows), batch_size):
        batch = slice(start, start + batch_size)
        windows = gather_panel_windows(panel, model.task, first_rows[batch], cutoff_rows[batch], horizon)
        encoded = model.encode(model.build_inputs(_replace_by_lookback_mean(windows, is_absent)))
        forecast = compute_quantile_forecast(model, encoded, model.decode(encoded), quantile_levels)
        quantiles[batch] = forecast[:, :horizon]
    return quantiles


def _validate_panel(model: ConceptForecaster, panel: Panel, horizon: int) -> None:
    task = model.task
    if horizon > task.horizon:
        raise DynaprobeError(
            f'The model was fitted for a horizon of {task.horizon} steps, not {horizon}. Lower "horizon", or refit.'
        )
    if [name.casefold() for name in panel.target_names] != [task.channels[0].casefold()]:
        raise DynaprobeError(
            f'The model forecasts only "{task.channels[0]}". Name that column alone in "target".'
        )
    known_channels = task.horizon_channels * model.future_known
    for channel in task.channels[1:]:
        role = "known_covariates" if channel in known_channels else "past_covariates"
        try:
            column = find_column(panel, channel)
        except DynaprobeError:
            raise DynaprobeError(f'The model reads "{channel}". Name its column in "{role}".') from None
        if channel in known_channels and column not in panel.known_covariate_names:
            raise DynaprobeError(
                f'The model reads "{column}" over the horizon. Name it in "{role}", or refit.'
            )
    validate_time_step(panel[int(panel.lengths.argmax())].times.values, model.record.get("step"))


def _replace_by_lookback_mean(windows: ConceptWindows, is_replaced: Array) -> ConceptWindows:
    """Return `windows` with each channel that `is_replaced` marks held at its mean over the look-back."""
    means, known = windows.past.mean(1, keepdims=True), slice(1, 1 + len(windows.task.horizon_channels))
    return replace(
        windows,
        past=np.where(is_replaced, means, windows.past),
        future_covariates=np.where(is_replaced[known], means[..., known], windows.future_covariates),
    )
