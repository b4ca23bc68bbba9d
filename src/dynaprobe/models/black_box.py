"""Forecasters that users give as functions, and the conventions that those functions follow. Imports no torch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.architectures import Limits
from dynaprobe.models.capabilities import Capabilities
from dynaprobe.models.forecaster import Forecaster, InvalidForecastError
from dynaprobe.models.inputs import validate_quantile_levels
from dynaprobe.models.request import ForecastRequest
from dynaprobe.models.windows import convert_to_float


@dataclass(frozen=True)
class ForecastSignature:
    """What a user's forecast function declares. `quantile_levels` is None for a point forecast."""

    quantile_levels: Sequence[float] | None
    past_covariates: bool
    known_covariates: bool
    missing_values: bool

    def __post_init__(self) -> None:
        if self.quantile_levels is not None:
            levels = validate_quantile_levels(self.quantile_levels)
            if 0.5 not in levels or (np.diff(levels) <= 0).any():
                raise DynaprobeError(f"quantile_levels must increase and include 0.5; got {list(levels)}.")

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(
            quantiles=self.quantile_levels is not None and len(self.quantile_levels) > 1,
            past_covariates=self.past_covariates,
            known_covariates=self.known_covariates,
            missing_values=self.missing_values,
        )

    @property
    def median_index(self) -> int:
        return 0 if self.quantile_levels is None else list(self.quantile_levels).index(0.5)

    def select_covariates(self, request: ForecastRequest | None = None) -> dict[str, Array | None]:
        """Return the function's covariate keywords. A declared kind of covariate that is absent is None."""
        names = [name for name in ("past_covariates", "known_covariates") if getattr(self, name)]
        arrays = {name: getattr(request, name) for name in names if request}
        return {name: arrays[name] if request and arrays[name].size else None for name in names}

    def validate_shape(self, shape: Sequence[int], series_count: int, horizon: int, model_name: str) -> None:
        """Raise an error unless the function's output has the shape that it declared."""
        axes, expected = "series, horizon", [series_count, horizon]
        if self.quantile_levels is not None:
            axes, expected = f"{axes}, quantile", [*expected, len(self.quantile_levels)]
        if list(shape) != expected:
            raise InvalidForecastError(
                f"{model_name} must return a forecast of shape ({axes}) = {tuple(expected)}; got {tuple(shape)}."
            )

    def interpolate_levels(self, output: Array, levels: Sequence[float]) -> Array:
        """Return the function's output at `levels`, shape (series, horizon, quantile).

        Levels between the declared ones are interpolated linearly, and those beyond them get the outermost one.
        """
        if self.quantile_levels is None:
            return output[..., None]
        positions = np.interp(levels, self.quantile_levels, np.arange(len(self.quantile_levels)))
        lower, upper = (output[..., rounding(positions).astype(int)] for rounding in (np.floor, np.ceil))
        return lower + positions % 1 * (upper - lower)


class BlackBox(Forecaster):
    """A forecaster without layers, such as a statistical model or a service.

    Args:
        function: Maps one context, shape (time,), and a horizon to the forecast, shape (horizon,).
        name: The name in results. The default is the function's name.
        batched: The function's arrays have a leading series axis. The series of one call have equal lengths.
        quantile_levels: The function returns shape (horizon, quantile) at these levels, which include 0.5.
        past_covariates: The function takes this keyword: shape (covariate, time), or None.
        known_covariates: The function takes this keyword: shape (covariate, time + horizon), or None.
        missing_values: The function accepts NaN. Otherwise `predict_quantiles` interpolates gaps first.
    """

    def __init__(
        self,
        function: Callable[..., ArrayLike],
        *,
        name: str | None = None,
        batched: bool = False,
        quantile_levels: Sequence[float] | None = None,
        past_covariates: bool = False,
        known_covariates: bool = False,
        missing_values: bool = False,
    ) -> None:
        self.function, self.batched, self.limits = function, batched, Limits()
        self.name = name or getattr(function, "__name__", "forecaster")
        self.signature = ForecastSignature(quantile_levels, past_covariates, known_covariates, missing_values)
        self.capabilities = self.signature.capabilities

    def forecast(self, x: ArrayLike, horizon: int = 64) -> Array:
        """Return the point forecast or median, shape (series, horizon), for `x` of shape (series, context)."""
        x = self.validate_context(x, horizon).copy()
        output = self._call_function(x, horizon, self.signature.select_covariates())
        forecast = np.atleast_3d(output)[..., self.signature.median_index]
        self.check_forecast(forecast, len(x), horizon)
        return forecast

    def _compute_quantiles(self, request: ForecastRequest) -> Array:
        outputs = [
            self._call_function(group.target[:, 0], group.horizon, self.signature.select_covariates(group))
            for group in request.split_by_length()
        ]
        return self.signature.interpolate_levels(np.concatenate(outputs), request.quantile_levels)[:, None]

    def _call_function(self, x: Array, horizon: int, covariates: dict[str, Array | None]) -> Array:
        def forecast_rows(rows: int | slice) -> ArrayLike:
            keywords = {name: None if values is None else values[rows] for name, values in covariates.items()}
            return self.function(x[rows], horizon, **keywords)

        result = forecast_rows(slice(None)) if self.batched else [forecast_rows(row) for row in range(len(x))]
        output = convert_to_float(result, f"The forecast of {self.name}")
        self.signature.validate_shape(output.shape, len(x), horizon, self.name)
        return output
