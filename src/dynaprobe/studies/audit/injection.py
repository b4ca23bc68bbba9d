"""The audit's injection test: the injection study's pairs at lengths that fit the data, and the data's own seasons."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from dynaprobe.analysis.response.injection import score_injection
from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.core.errors import DynaprobeError, NotApplicable
from dynaprobe.models.forecaster import MEDIAN_ONLY, Forecaster
from dynaprobe.series.components import standardize_by_context
from dynaprobe.series.frequency import DAY, WEEK
from dynaprobe.series.injection import injection_pairs
from dynaprobe.series.panel import Panel
from dynaprobe.series.splits import assign_splits
from dynaprobe.studies.common.injected_forecasts import forecast_injected_pairs
from dynaprobe.studies.common.injected_responses import score_injected_pairs

MAX_INFERRED_CONTEXT = 512
MAX_SERIES_COUNT = 256
MIN_CYCLES_IN_CONTEXT = 2
SEASON_SCORES = [f"{name}{suffix}" for name in ("gain", "raw_gain") for suffix in ("", "_low", "_high")]


def build_audit_pairs(
    panel: Panel,
    plan: xr.Dataset,
    split_rows: tuple[int, int, int] | None = None,
    *,
    test: int,
    strengths: Sequence[float],
    seed: int,
) -> xr.Dataset:
    """Return real windows with a trend or a sinusoid added, and the periods of the data's seasons.

    Args:
        panel: The data. Of more than `MAX_SERIES_COUNT` series, a random sample is used.
        plan: The backtest's plan, which gives the horizon, the season and the longest context.
        split_rows: The ends of a public data set's published splits.
        test: The number of windows.
        strengths: The RMS of the components, in standard deviations of the context.
        seed: The seed of the series, windows and components.

    Raises:
        NotApplicable: The data has no complete window.
    """
    context, horizon = int(plan.attrs["context"]), int(plan.attrs["horizon"])
    if "context" in plan.attrs["inferred_settings"].split():
        # The backtest pads a short history. Here each window must be complete, and there must be many.
        context = min(context, MAX_INFERRED_CONTEXT, int(np.median(panel.lengths)) // 2)
    sample = create_random_stream(seed, "audit", "injection", "series").permutation(len(panel))
    try:
        series = panel.select(np.sort(sample[:MAX_SERIES_COUNT])).to_channels()
        pairs = injection_pairs(
            assign_splits(series.isel(channel=~_find_flags(series)), split_rows),
            count=test,
            strengths=strengths,
            seed=seed,
            context=context,
            horizon=horizon,
        )
    except DynaprobeError as error:
        raise NotApplicable(str(error)) from error
    periods = list_season_periods(panel, int(plan.attrs["season"]), context)
    return pairs.assign_coords(period=np.array(periods, int)).assign_attrs(season=plan.attrs["season"])


def list_season_periods(panel: Panel, season: int, context: int) -> list[int]:
    """Return `season`, the frequency's usual season, and the week, in steps, if they repeat within `context`."""
    frequency, periods = panel.frequency, {season, panel.frequency.season}
    if frequency.seconds and frequency.seconds < DAY and not frequency.closed_slots:
        periods.add(round(WEEK / frequency.seconds))
    return sorted(period for period in periods if 2 <= period <= context / MIN_CYCLES_IN_CONTEXT)


def measure_audit_injection(
    model: Forecaster, pairs: xr.Dataset, *, draws: int, seed: int, span_channels: bool
) -> xr.Dataset:
    """Return the injection study's scores, and `season_gain` and `season_raw_gain` by period at the top strength.

    Raises:
        NotApplicable: The model cannot forecast these windows.
    """
    season_pairs = _inject_seasons(pairs, seed)
    try:
        forecasts = forecast_injected_pairs(model, pairs)
        season_forecasts = [
            model.predict_quantiles(contexts, pairs.sizes["horizon"], MEDIAN_ONLY)[None, ..., 0]
            for contexts in season_pairs["context_b"].values[:, 0]
        ]
    except DynaprobeError as error:
        raise NotApplicable(str(error)) from error
    scores = score_injected_pairs(forecasts, pairs, draws=draws, seed=seed, span_channels=span_channels)
    if not season_forecasts:
        return scores
    forecasts = forecasts.drop_dims(["component", "strength"]).assign(
        forecast_b=season_pairs["reference"].copy(data=np.stack(season_forecasts))
    )
    season_scores = score_injection(
        forecasts, season_pairs, draws=draws, seed=seed, span_channels=span_channels
    )
    season_scores = season_scores[SEASON_SCORES].isel(strength=0, drop=True).rename(component="period")
    return scores.assign({f"season_{name}": values for name, values in season_scores.items()})


def _inject_seasons(pairs: xr.Dataset, seed: int) -> xr.Dataset:
    """Return the same windows, with one sinusoid of random phase for each period as the components."""
    context, horizon, periods = pairs.sizes["time"], pairs.sizes["horizon"], pairs["period"].values
    strength = float(pairs["strength"].max())
    stream = create_random_stream(seed, "audit", "injection", "seasons")
    phases = stream.uniform(0, 2 * np.pi, (pairs.sizes["series"], 1))
    angles = 2 * np.pi * np.arange(context + horizon) / periods[:, None, None, None] + phases
    components = (
        strength * pairs["deviation"].values[:, None] * standardize_by_context(np.sin(angles), context)
    )
    dims = ("component", "strength", "series")
    return pairs.drop_dims(["component", "strength", "period"]).assign(
        context_b=((*dims, "time"), pairs["context"].values + components[..., :context]),
        reference=((*dims, "horizon"), components[..., context:]),
        component=periods,
        strength=[strength],
    )


def _find_flags(series: xr.DataArray) -> Array:
    """Return which channels have at most two distinct values, unless all have."""
    is_extreme = (series == series.min("time")) | (series == series.max("time")) | series.isnull()
    is_flag = is_extreme.all("time").values
    return is_flag & ~is_flag.all()
