"""Statistical baselines. Each one is fitted to a single context, and has Gaussian quantiles. Imports no torch."""

import warnings
from collections.abc import Callable, Sequence
from statistics import NormalDist

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from dynaprobe.core.arrays import Array, create_random_stream
from dynaprobe.models.architectures import Limits
from dynaprobe.models.catalogue import BASELINES
from dynaprobe.models.forecaster import MEDIAN_ONLY, Forecaster
from dynaprobe.models.request import ForecastRequest

# (context, horizon, season, quantile levels) -> shape (horizon, quantile)
type Method = Callable[[Array, int, int | None, Sequence[float]], Array]

MAX_LAGS = 48
# statsmodels needs this many steps to initialise exponential smoothing. Shorter contexts get the naive forecast.
MIN_SMOOTHING_STEPS = 10


def detect_season(context: Array) -> int:
    """Return the lag of the highest autocorrelation peak, or 1 where no peak is significant."""
    length = len(context)
    power = np.abs(np.fft.rfft(context - context.mean(), 2 * length)) ** 2
    covariance = np.fft.irfft(power)[: length // 2 + 1]
    correlation = covariance[1:-1] / covariance[0]
    # A peak must exceed an earlier trough by more than noise would, or every smooth series would have a season.
    prominence = correlation - np.minimum.accumulate(correlation)
    is_peak = (correlation > 0) & (prominence > 8 / np.sqrt(length))
    return 1 + int(np.where(is_peak, correlation, 0).argmax()) if is_peak.any() else 1


def forecast_seasonal_naive(
    context: Array, horizon: int, season: int | None, levels: Sequence[float]
) -> Array:
    """Repeat the last season, with the variance of a seasonal random walk. Use 1 for a season beyond the context."""
    season = season or detect_season(context)
    season = season if season <= len(context) else 1
    lag = season if season < len(context) else 1
    variance = np.mean((context[lag:] - context[:-lag]) ** 2) * (np.arange(horizon) // season + 1)
    return _compute_gaussian_quantiles(np.resize(context[-season:], horizon), np.sqrt(variance), levels)


def forecast_naive(context: Array, horizon: int, season: int | None, levels: Sequence[float]) -> Array:
    """Repeat the last value, with the variance of a random walk."""
    return forecast_seasonal_naive(context, horizon, 1, levels)


def forecast_autoregression(
    context: Array, horizon: int, season: int | None, levels: Sequence[float]
) -> Array:
    """Fit an autoregression by Burg's method, whose rollout is always stable. This is a point forecast."""
    from statsmodels.regression.linear_model import burg

    lags = max(1, min(MAX_LAGS, len(context) // 4))
    # On an exactly predictable series, the recursion would divide rounding errors by each other.
    dither = 1e-4 * context.std() * create_random_stream(0, "dither").normal(size=len(context))
    coefficients = burg(context + dither, lags)[0][::-1]
    path = np.append(context[-lags:] - context.mean(), np.zeros(horizon))
    for step in range(horizon):
        path[lags + step] = coefficients @ path[step : lags + step]
    return (path[lags:] + context.mean())[:, None]


def forecast_ets(context: Array, horizon: int, season: int | None, levels: Sequence[float]) -> Array:
    """Fit additive exponential smoothing without a trend and with a damped one, and use the lower AICc."""
    from statsmodels.tsa.exponential_smoothing.ets import ETSModel

    if len(context) < MIN_SMOOTHING_STEPS:
        return forecast_naive(context, horizon, season, levels)
    period = _resolve_period(context, season)
    # The optimiser's tolerances are absolute, so the fit would depend on the units.
    standardised = pd.Series((context - context.mean()) / context.std())
    fits = [
        ETSModel(
            standardised,
            trend="add" if has_trend else None,
            damped_trend=has_trend,
            seasonal="add" if period > 1 else None,
            seasonal_periods=period,
            initialization_method="heuristic",
        ).fit(disp=False)
        for has_trend in (False, True)
    ]
    prediction = min(fits, key=lambda fit: fit.aicc).get_prediction(len(context), len(context) + horizon - 1)
    quantiles = _compute_gaussian_quantiles(
        prediction.predicted_mean, np.sqrt(prediction.var_pred_mean), levels
    )
    return context.mean() + context.std() * quantiles


def forecast_theta(context: Array, horizon: int, season: int | None, levels: Sequence[float]) -> Array:
    """Fit the Theta method. Its seasonal adjustment is multiplicative for a positive context, else additive."""
    from statsmodels.tsa.forecasting.theta import ThetaModel

    if len(context) < MIN_SMOOTHING_STEPS:
        return forecast_naive(context, horizon, season, levels)
    period, scale = _resolve_period(context, season), context.std()
    fit = ThetaModel(context / scale, period=period, deseasonalize=period > 1).fit()
    mean = fit.forecast(horizon).to_numpy()
    if tuple(levels) == MEDIAN_ONLY:  # The intervals need a second, slower fit.
        return scale * mean[:, None]
    one_deviation_above = fit.prediction_intervals(horizon, alpha=2 * NormalDist().cdf(-1))[
        "upper"
    ].to_numpy()
    return scale * _compute_gaussian_quantiles(mean, one_deviation_above - mean, levels)


def _resolve_period(context: Array, season: int | None) -> int:
    """Return the seasonal period, or 1 where the context is too short to estimate a seasonal component."""
    period = season or detect_season(context)
    return period if len(context) >= max(2 * period, MIN_SMOOTHING_STEPS + period) else 1


def _compute_gaussian_quantiles(mean: Array, deviation: Array, levels: Sequence[float]) -> Array:
    return np.asarray(mean)[:, None] + np.outer(deviation, [NormalDist().inv_cdf(level) for level in levels])


METHODS: dict[str, Method] = {
    "naive": forecast_naive,
    "seasonal-naive": forecast_seasonal_naive,
    "autoregression": forecast_autoregression,
    "ets": forecast_ets,
    "theta": forecast_theta,
}


class Baseline(Forecaster):
    """The statistical baseline with this name."""

    def __init__(self, name: str) -> None:
        self.name, self.limits = name, Limits()
        self.method, self.capabilities = METHODS[name], BASELINES[name]

    def forecast(self, x: ArrayLike, horizon: int = 64) -> Array:
        """Return the median, shape (series, horizon), for `x` of shape (series, context)."""
        return self.predict_quantiles(self.validate_context(x, horizon), horizon, MEDIAN_ONLY)[..., 0]

    def _compute_quantiles(self, request: ForecastRequest) -> Array:
        result = np.empty(request.forecast_shape)
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            # statsmodels warns when its optimiser stops early, as on an exact fit. The estimate is still used.
            warnings.filterwarnings("ignore", module="statsmodels")
            for row, length in enumerate(request.lengths):
                context = request.target[row, 0, -length:]
                if np.ptp(context) == 0:
                    result[row] = context[0]
                else:
                    result[row] = self.method(
                        context, request.horizon, request.season, request.quantile_levels
                    )
        return result
