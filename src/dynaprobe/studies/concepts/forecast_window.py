"""Cut the window of one forecast out of a series, and describe its imputed values."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.patterns import format_count
from dynaprobe.series.panel import Panel
from dynaprobe.series.time_axis import TimeAxis
from dynaprobe.studies.concepts.columns import stack_channels
from dynaprobe.studies.concepts.forecaster import ConceptForecaster
from dynaprobe.studies.concepts.user_tables import find_forecast_start
from dynaprobe.studies.concepts.windows import ConceptTask, ConceptWindows, compute_step_seconds

STEP_TOLERANCE = 0.2
MAX_SERIES_NOTES = 5

type ForecastStart = str | date | np.datetime64 | float | None


def validate_time_step(times: Array, fitted_step: float | None) -> None:
    """Raise an error unless the step of `times` is close to `fitted_step`, which is in seconds."""
    step = compute_step_seconds(times)
    if fitted_step is not None and abs(step - fitted_step) > STEP_TOLERANCE * fitted_step:
        fitted, actual = (
            pd.Timedelta(seconds=seconds) if seconds else "undated" for seconds in (fitted_step, step)
        )
        raise DynaprobeError(
            f"The model's steps are {fitted}, and this table's are {actual}. Resample it, or refit."
        )


def build_forecast_windows(
    model: ConceptForecaster, panel: Panel, at: ForecastStart
) -> tuple[ConceptWindows, pd.Index, list[str]]:
    """Return one window per series, the index of their forecasts, and notes on the imputed inputs.

    A series that cannot be forecast is left out with a note, unless that applies to all.
    """
    windows, times, notes, errors = [], {}, {}, {}
    for index, name in enumerate(panel.series_names.tolist()):
        try:
            window, horizon_times = build_window_at(
                panel.select([index]), model.task, model.future_known, at, model.record.get("step")
            )
            notes[name] = describe_imputed_values(window, model.future_known, model.record.get("usual_gaps"))
        except DynaprobeError as error:
            if len(panel) == 1:
                raise
            errors[name] = str(error)
        else:
            windows.append(window)
            times[name] = horizon_times.to_series()
    if len(panel) == 1:
        return window, horizon_times, notes[name]
    if not windows:
        raise DynaprobeError(
            f'None of the {len(panel):,} series can be forecast. For "{name}": {errors[name]}'
        )
    imputed = {name: " ".join(sentences) for name, sentences in notes.items() if sentences}
    return (
        ConceptWindows.concatenate(windows),
        pd.concat(times, names=["series", "time"]).index,
        [
            *_summarize_series_notes(errors, "cannot be forecast"),
            *_summarize_series_notes(imputed, "had missing inputs"),
        ],
    )


def _summarize_series_notes(notes: dict[str, str], predicate: str) -> list[str]:
    examples = [f'For "{name}": {note}' for name, note in list(notes.items())[:MAX_SERIES_NOTES]]
    return [f"{len(notes):,} of the series {predicate}.", *examples] if notes else []


def build_window_at(
    panel: Panel, task: ConceptTask, future_known: bool, at: ForecastStart, step: float | None
) -> tuple[ConceptWindows, pd.Index]:
    """Return the window whose horizon starts at `at`, and the horizon's times in the table's format.

    The default start is the step after the target's last value. `step` is the fitted table's, in seconds.
    """
    values, times = stack_channels(panel, task.channels).values, panel[0].times.values
    origin = (
        find_forecast_start(values, task.channels[0])
        if at is None
        else _find_row(panel.get_times(0, len(times) + 1), at)
    )
    if origin < task.lookback:
        raise DynaprobeError(
            f"The forecast needs {task.lookback} rows before its start, and the table has {origin}."
        )
    validate_time_step(times, step)
    end = origin + task.horizon
    if future_known and task.horizon_channels and len(times) < end:
        raise DynaprobeError(
            f"This model needs the covariates of the {task.horizon} steps ahead, and the table has "
            f'{len(times) - origin}. Add those rows with the target left empty, or name an earlier start in "at".'
        )
    values = np.pad(values[:end], ((0, max(end - len(times), 0)), (0, 0)), constant_values=np.nan)
    axis = panel.get_times(0, end)
    window = ConceptWindows.from_origins(task, values, axis, np.array([origin]))
    return window, axis[origin:].to_source_index().rename("time")


def describe_imputed_values(
    window: ConceptWindows, future_known: bool, allowed_counts: Sequence[int] | None
) -> list[str]:
    """Return notes on the imputed inputs, or raise an error if more are missing than in training."""
    task, notes = window.task, []
    for name, missing_count in zip(task.channels, (~window.past_observed[0]).sum(0).tolist(), strict=True):
        if missing_count == task.lookback:
            raise DynaprobeError(f'"{name}" has no value in the look-back. Fill it in.')
        if missing_count:
            notes.append(f'"{name}" lacks {format_count(missing_count, "value")} in the look-back.')
    for index, missing_count in enumerate(
        (~window.future_observed[0]).sum(0).tolist() if future_known else []
    ):
        name, allowed_count = task.channels[1 + index], allowed_counts[index] if allowed_counts else 0
        if missing_count == task.horizon:
            raise DynaprobeError(f'"{name}" has no value in the horizon. Fill it in.')
        if missing_count > allowed_count:
            trained = f"at most {allowed_count}" if allowed_count else "none"
            raise DynaprobeError(
                f'"{name}" lacks {missing_count} of its {task.horizon} values in the horizon, and the model was mostly '
                f'trained with {trained} missing. Fill them in, or fit a model without "future_known".'
            )
        if missing_count:
            notes.append(f'"{name}" lacks {format_count(missing_count, "value")} in the horizon.')
    return [*notes, "A missing value takes the last one before it."] if notes else []


def _find_row(times: TimeAxis, at: ForecastStart) -> int:
    """Return the index of the time `at`. A time without a zone is in the table's local time."""
    index, dated = times.to_source_index(), times.values.dtype.kind == "M"
    try:
        if not dated:
            rows = np.flatnonzero(times.values == float(str(at)))
        else:
            requested = pd.to_datetime(at, format="ISO8601") if isinstance(at, str) else pd.Timestamp(at)
            rows = np.flatnonzero((index if requested.tz else pd.Index(times.clock)) == requested)
    except TypeError, ValueError:
        rows = np.array([])
    if len(rows) > 1:
        remedy = (
            f"Add its offset, as in {index[rows[0]]}." if times.scale == "UTC" else "Start at another time."
        )
        raise DynaprobeError(f'"at" is {at}, which occurs twice, because daylight saving time ends. {remedy}')
    if not len(rows):
        raise DynaprobeError(
            f'"at" is {at}, which is not among the times from {index[0]} to {index[-1]}. Write it as they are here.'
        )
    return int(rows[0])
