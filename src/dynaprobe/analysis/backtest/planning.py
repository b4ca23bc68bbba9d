"""The first stage of a backtest: resolve its settings, and list the windows that every model is scored on."""

from collections.abc import Mapping, Sequence
from datetime import date
from numbers import Real

import numpy as np
import pandas as pd
import xarray as xr

from dynaprobe.analysis.backtest import defaults
from dynaprobe.analysis.backtest.columns import list_exclusion_reasons
from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.store import build_dataset
from dynaprobe.models.fitted_files import FitRecord
from dynaprobe.models.forecaster import DEFAULT_QUANTILE_LEVELS
from dynaprobe.models.inputs import validate_quantile_levels, validate_step_count
from dynaprobe.series.panel import WIDE_LAYOUT, Panel, find_true_ranges, join_channel_names
from dynaprobe.series.time_axis import TimeAxis

type TimeLike = str | float | date | np.datetime64

DEFAULT_SAMPLE_COUNT = 40
MAX_LISTED_COLUMNS = 10


def plan_backtest(
    panel: Panel,
    *,
    horizon: int | None = None,
    context: int | None = None,
    season: int | None = None,
    window_count: int | None = None,
    step: int | None = None,
    test_start: TimeLike | None = None,
    quantile_levels: Sequence[float] | None = None,
    sample_count: int = DEFAULT_SAMPLE_COUNT,
    seed: int = 0,
    fit_records: Mapping[str, FitRecord] | None = None,
) -> xr.Dataset:
    """Return the windows of a rolling-origin backtest. `run_backtest` documents the arguments.

    A series of length n has the cutoffs n − horizon − k·step, for k < window_count. A window is kept if it has more
    than one season of history, and an observed target in both its context and its horizon.

    `fit_records` has the models that were fitted on a table, by name. All windows start after their training data,
    and the default horizon is the shortest of theirs.

    Returns:
        A dataset over "series", "window" and "target", with the resolved settings as attributes. Each observed pair
        of a panel series and a target column is a series here. The windows are ordered by series, then by time.
    """
    arguments = {
        "horizon": horizon,
        "context": context,
        "season": season,
        "window_count": window_count,
        "step": step,
    }
    settings = {
        name: validate_step_count(value, name) for name, value in arguments.items() if value is not None
    }
    inferred_settings = [name for name in arguments if name not in settings]
    fit_records = fit_records or {}
    if fit_records:
        settings.setdefault("horizon", min(record.horizon for record in fit_records.values()))
    validate_step_count(sample_count, "sample_count")
    levels = validate_quantile_levels(DEFAULT_QUANTILE_LEVELS if quantile_levels is None else quantile_levels)
    forecast_levels = np.union1d(levels, [0.5])

    series = _list_series(panel)
    exclusion_reasons = np.array(list_exclusion_reasons(panel), object)
    lengths = (series["stop_step"] - series["first_step"]).values
    settings = _resolve_settings(
        panel, lengths[exclusion_reasons[series["target_index"].values] == ""], settings
    )
    is_test_time = None if test_start is None else find_times_from(panel.axis, test_start)
    training_notes = [
        f"{name} was fitted on data through {record.training_end.replace('T', ' ').removesuffix(' 00:00:00')}, so "
        "only later windows are scored."
        for name, record in fit_records.items()
    ]
    for record in fit_records.values():
        is_unseen = find_times_after_training(panel.axis, record)
        is_test_time = is_unseen if is_test_time is None else is_test_time & is_unseen
    window_series, cutoffs, scales = _list_windows(panel, series, settings, is_test_time)
    if not len(cutoffs) and fit_records:
        raise DynaprobeError(
            f"{' '.join(training_notes)} The data have no such window of horizon={settings['horizon']} steps"
            f"{f' from test_start={test_start} on' * (test_start is not None)}. Use later data."
        )
    if not len(cutoffs):
        raise _build_no_window_error(panel, series, settings, test_start)
    scored_series, window_series = np.unique(window_series, return_inverse=True)
    skipped_count, series = series.sizes["series"] - len(scored_series), series.isel(series=scored_series)

    panel_series, targets = (series[name].values[window_series] for name in ("panel_index", "target_index"))
    time_indices = panel.starts[panel_series] + cutoffs
    has_common_clock = (panel.axis.values[1:] > panel.axis.values[:-1]).all()
    if exclusion_reasons[targets].astype(bool).all():
        exclusion_reasons[:] = ""
    is_pooled, is_scaled = exclusion_reasons[targets] == "", scales > 0
    candidates = np.flatnonzero(is_pooled & is_scaled)
    sample = create_random_stream(seed, "backtest sample").permutation(candidates)[:sample_count]
    variables = {
        "window_series": ("window", window_series, "index of the series"),
        "cutoff": ("window", cutoffs, "index of the first step that is forecast"),
        "position": (
            "window",
            time_indices if has_common_clock else cutoffs - panel.lengths[panel_series],
            "cutoff on a clock that all series share",
        ),
        "scale": ("window", np.where(is_scaled, scales, np.nan), "mean absolute seasonal difference"),
        "is_pooled": ("window", is_pooled, "whether the window counts in the pooled scores"),
        "is_sampled": (
            "window",
            np.isin(np.arange(len(cutoffs)), sample),
            "whether the window is in the sample",
        ),
        "is_scored_level": ("quantile_level", np.isin(forecast_levels, levels), "whether SQL and WQL use it"),
        "target_exclusion_reason": (
            "target",
            exclusion_reasons,
            "why the column is left out of the pooled scores, if it is",
        ),
    }
    coordinates = {
        "target": ("target", np.array(panel.target_names, object), "target column"),
        "quantile_level": ("quantile_level", forecast_levels, "quantile level"),
    }
    last_indices = time_indices + settings["horizon"] - 1
    attributes = settings | {
        "inferred_settings": " ".join(inferred_settings),
        "frequency": panel.frequency.alias or "",
        "test_start": "" if test_start is None else str(test_start),
        "period_start": format_time(panel, time_indices[panel.axis.values[time_indices].argmin()]),
        "period_end": format_time(panel, last_indices[panel.axis.values[last_indices].argmax()]),
        "series_count": len(scored_series),
        "skipped_series_count": skipped_count,
        "scored_window_count": len(cutoffs),
        "unscaled_window_count": int((~is_scaled).sum()),
        "targets_inferred": int(panel.report.targets_inferred),
        "known_covariates": "\n".join(panel.known_covariate_names),
        "past_covariates": "\n".join(panel.past_covariate_names),
    }
    plan = build_dataset(variables, coordinates, attributes).merge(series)
    return plan.assign_attrs(notes="\n".join([*training_notes, *_list_notes(panel, plan)]))


def format_time(panel: Panel, index: int) -> str:
    """Return the time at `index` of the panel's axis as the source gave it. Daily or slower data get a date alone."""
    time = panel.axis[index : index + 1].to_source_index()[0]
    if not isinstance(time, pd.Timestamp):
        return f"{time:.15g}"
    has_clock_time = (
        time != time.normalize() or (panel.frequency.seconds or 0) < pd.Timedelta(days=1).total_seconds()
    )
    return str(time if has_clock_time else time.date())


def _list_series(panel: Panel) -> xr.Dataset:
    """Return each observed pair of a panel series and a target column, with its first and last observed step."""
    ranges = [find_true_ranges(~np.isnan(values), panel.offsets) for values in panel.targets]
    first_steps, stop_steps = np.stack(ranges, axis=-1) - panel.offsets[:-1, None]
    is_observed = stop_steps > first_steps
    panel_indices, target_indices = np.nonzero(is_observed)
    is_wide = len(panel) == 1 and panel.report.layout == WIDE_LAYOUT
    names = (
        panel.target_names if is_wide else join_channel_names(panel.series_names.tolist(), panel.target_names)
    )
    variables = {
        "panel_index": ("series", panel_indices, "index of the series in the panel"),
        "target_index": ("series", target_indices, "index of the target column"),
        "first_step": ("series", first_steps[is_observed], "first observed step"),
        "stop_step": ("series", stop_steps[is_observed], "step after the last observed one"),
    }
    return build_dataset(
        variables, {"series": ("series", np.array(names, object)[is_observed.ravel()], "series")}
    )


def _resolve_settings(panel: Panel, lengths: Array, provided_settings: dict[str, int]) -> dict[str, int]:
    """Return `provided_settings`, completed with the defaults for series of these `lengths`."""
    horizon = provided_settings.get("horizon") or defaults.choose_horizon(panel.frequency, lengths)
    season = provided_settings.get("season") or defaults.choose_season(panel.frequency, lengths, horizon)
    step = provided_settings.get("step", horizon)
    return {
        "horizon": horizon,
        "context": provided_settings.get("context")
        or defaults.choose_context(season, horizon, int(lengths.max()) - horizon),
        "season": season,
        "window_count": provided_settings.get("window_count")
        or defaults.choose_window_count(lengths, horizon, step, season),
        "step": step,
    }


def find_times_from(axis: TimeAxis, time: TimeLike, setting: str = "test_start") -> Array:
    """Return a mask of the times at or after `time`, which an error message calls `setting`.

    A time without a zone refers to the source's clock.
    """
    has_dates = axis.values.dtype.kind == "M"
    try:
        if not has_dates:
            return axis.values >= float(str(time))
        if isinstance(time, Real) or pd.isna(start := pd.Timestamp(time)):
            raise ValueError
    except (ValueError, TypeError):
        expected = 'a date such as "2024-01-31"' if has_dates else "a number, since the series has no dates"
        raise DynaprobeError(f"{setting} must be {expected}; got {time!r}.") from None
    if start.tz is not None and axis.scale == "UTC":
        return axis.values >= start.tz_convert("UTC").tz_localize(None).to_datetime64()
    return axis.clock >= start.tz_localize(None).to_datetime64()


def find_times_after_training(axis: TimeAxis, record: FitRecord) -> Array:
    """Return a mask of the times after the training data of a fitted model."""
    has_dates = axis.values.dtype.kind == "M"
    if has_dates != (":" in record.training_end):
        raise DynaprobeError(
            f"A model was fitted on data through {record.training_end}, but these series have "
            f"{'dates' if has_dates else 'no dates'}. Read them with the time column of the fit."
        )
    if not has_dates:
        return axis.clock > float(record.training_end)
    end = pd.Timestamp(record.training_end)
    is_later = axis.clock > end.tz_localize(None).to_datetime64()
    # The same data may be exported in another zone, so a time with a zone must also be a later instant.
    return is_later & (axis.values > end.to_datetime64()) if axis.scale == "UTC" else is_later


def _list_windows(
    panel: Panel, series: xr.Dataset, settings: dict[str, int], is_test_time: Array | None
) -> tuple[Array, Array, Array]:
    """Return the series index, the cutoff step and the scale of every window."""
    horizon, context, season, step = (settings[name] for name in ("horizon", "context", "season", "step"))
    columns = (
        series[name].values.tolist() for name in ("panel_index", "target_index", "first_step", "stop_step")
    )
    all_cutoffs, all_scales = [], []
    for panel_index, target_index, first_step, stop_step in zip(*columns, strict=True):
        offset = panel.offsets[panel_index]
        values = panel.targets[target_index, offset + first_step : offset + stop_step]
        cutoffs = np.arange(len(values) - horizon, season, -step)[: settings["window_count"]][::-1]
        if is_test_time is not None:
            cutoffs = cutoffs[is_test_time[panel.starts[panel_index] + first_step + cutoffs]]
        observed_counts = np.append(0, np.cumsum(~np.isnan(values)))
        has_context = observed_counts[cutoffs] > observed_counts[np.maximum(cutoffs - context, 0)]
        cutoffs = cutoffs[has_context & (observed_counts[cutoffs + horizon] > observed_counts[cutoffs])]
        all_cutoffs.append(first_step + cutoffs)
        all_scales.append(compute_scales(values, cutoffs, season))
    window_series = np.repeat(np.arange(len(all_cutoffs)), [len(cutoffs) for cutoffs in all_cutoffs])
    return window_series, np.concatenate(all_cutoffs), np.concatenate(all_scales)


def compute_scales(values: Array, cutoffs: Array, season: int) -> Array:
    """Return the mean of |y[t] − y[t − season]| before each cutoff, over observed pairs, or 0 if there is none.

    Args:
        values: Shape (time,).
        cutoffs: Shape (window,), each greater than `season`.
    """
    differences = np.abs(values[season:] - values[:-season])
    is_observed, last_indices = ~np.isnan(differences), cutoffs - season - 1
    totals = np.where(is_observed, differences, 0).cumsum()
    return totals[last_indices] / np.maximum(is_observed.cumsum()[last_indices], 1)


def _build_no_window_error(
    panel: Panel, series: xr.Dataset, settings: dict[str, int], test_start: TimeLike | None
) -> DynaprobeError:
    source, horizon, season = panel.report.source or "The data", settings["horizon"], settings["season"]
    max_length = int((series["stop_step"] - series["first_step"]).max())
    if max_length <= horizon + season:
        return DynaprobeError(
            f"{source} has at most {max_length:,} steps per series, but horizon={horizon} and season={season} "
            f"need {horizon + season + 1:,}. Lower the horizon or the season, or use longer series."
        )
    if test_start is not None:
        last_indices = panel.starts + panel.lengths - 1
        last_time = format_time(panel, last_indices[panel.axis.values[last_indices].argmax()])
        return DynaprobeError(
            f"{source} ends at {last_time}, so no window of horizon={horizon} steps starts at or after "
            f"test_start={test_start}. Choose an earlier test_start or a shorter horizon."
        )
    return DynaprobeError(
        f"{source} has no window with an observed value in both its context of {settings['context']} steps and its "
        "horizon. Raise the context or the window count."
    )


def _list_notes(panel: Panel, plan: xr.Dataset) -> list[str]:
    """Return sentences on the choices and omissions that a reader of the scores must know."""
    notes, season, reasons = [], plan.attrs["season"], plan["target_exclusion_reason"].values
    if panel.report.targets_inferred and len(reasons) > 1:
        notes.append(f"No target was named, so all {len(reasons):,} numeric columns were taken as targets.")
    excluded = [
        f'"{name}" ({reason})' for name, reason in zip(panel.target_names, reasons, strict=True) if reason
    ]
    if excluded:
        remainder = f" and {len(excluded) - MAX_LISTED_COLUMNS:,} more" * (len(excluded) > MAX_LISTED_COLUMNS)
        notes.append(
            "These columns look like covariates, and are left out of the pooled scores: "
            f"{', '.join(excluded[:MAX_LISTED_COLUMNS])}{remainder}."
        )
    if season == 1 and "season" in plan.attrs["inferred_settings"].split():
        cause = (
            f"The series are too short for the usual season of {panel.frequency.season} steps"
            if panel.frequency.season > 1
            else "No season follows from the frequency"
        )
        notes.append(f"{cause}, so seasonal naive repeats the last value. Set the season to change that.")
    if plan.attrs["context"] < season:
        notes.append(
            f"The context is shorter than the season of {season} steps, so seasonal naive repeats the last value."
        )
    if count := plan.attrs["skipped_series_count"]:
        period = " from test_start on" * bool(plan.attrs["test_start"])
        notes.append(
            f"{count:,} series had no window{period} with more than {season} steps of history and "
            f"{plan.attrs['horizon']} steps to forecast, and {'was' if count == 1 else 'were'} not scored."
        )
    if count := plan.attrs["unscaled_window_count"]:
        notes.append(
            f"MASE and SQL leave out {count:,} of {plan.sizes['window']:,} windows, whose history has no change "
            "from one season to the next."
        )
    return notes
