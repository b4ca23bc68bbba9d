"""The interface of every forecaster, with or without layers. Imports no torch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError, NotApplicable
from dynaprobe.models import inputs
from dynaprobe.models.architectures import Limits
from dynaprobe.models.capabilities import Capabilities
from dynaprobe.models.frequencies import get_step_seconds
from dynaprobe.models.inputs import CovariateInput, SeriesInput
from dynaprobe.models.request import ForecastRequest
from dynaprobe.models.windows import validate_windows

if TYPE_CHECKING:
    from dynaprobe.models.model import Model

NO_LAYERS = "this forecaster has no layers to probe or edit"
NO_FORECAST = "this model gives embeddings and no forecast"
NO_QUANTILES = "this model gives a point forecast and no quantiles"
DEFAULT_QUANTILE_LEVELS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
MEDIAN_ONLY = (0.5,)


class InvalidForecastError(DynaprobeError):
    """A model accepted its input, and returned a forecast with the wrong shape or with non-finite values."""


class Forecaster(ABC):
    """A model that forecasts time series.

    Attributes:
        name: The name in results and messages.
        limits: The context and horizon lengths of one forward pass.
        capabilities: What `predict_quantiles` supports natively.
        layers: The names of the layers that can be read and edited, from input to output.
        frequency: The default of the argument of that name in `predict_quantiles`.
        season: The default of the argument of that name in `predict_quantiles`.
        source_digest: For a model from a user's file, a digest of the code, files and weights that it loaded.
    """

    name: str
    limits: Limits
    capabilities = Capabilities()
    layers: tuple[str, ...] = ()
    frequency: str | None = None
    season: int | None = None
    source_digest = ""

    @property
    def revision(self) -> str:
        """Identifies the weights: a hub commit or a digest. It is empty for a forecaster without weights."""
        return ""

    @abstractmethod
    def forecast(self, x: ArrayLike, horizon: int = 64) -> Array:
        """Return the point forecast of one pass, shape (series, horizon), for `x` of shape (series, context)."""

    @abstractmethod
    def _compute_quantiles(self, request: ForecastRequest) -> Array:
        """Return shape (series, variate, horizon, quantile), for a request within the model's capabilities."""

    def predict_quantiles(
        self,
        x: SeriesInput,
        horizon: int = 64,
        quantile_levels: Sequence[float] | Array | None = None,
        *,
        past_covariates: CovariateInput | None = None,
        known_covariates: CovariateInput | None = None,
        frequency: str | None = None,
        season: int | None = None,
    ) -> Array:
        """Return the forecast that the model's upstream pipeline gives with its documented defaults.

        A series' result does not depend on the other series in the call.

        Args:
            x: Shape (series, context) or (series, variate, context), or a list with one array per series, whose
                lengths may differ. NaN and masked values are missing. A model that does not support missing
                values gets them interpolated, and one that is not multivariate forecasts each variate alone.
            horizon: The number of steps to forecast.
            quantile_levels: Levels in (0, 1). The default is 0.1, 0.2, ..., 0.9. A point model answers 0.5 only,
                which is its default.
            past_covariates: Shape (series, covariate, context), a list with one (covariate, context) array per
                series, or a mapping from names to (series, context). Strings and booleans are categories.
            known_covariates: As `past_covariates`, with context + horizon steps.
            frequency: The sampling frequency as a pandas alias, such as "h". TTM and FlowState read it.
            season: The seasonal period in steps. FlowState and the baselines read it.

        Returns:
            Float64 in the units of `x`, shape (series, horizon, quantile), or (series, variate, horizon,
            quantile) where `x` has a variate axis.
        """
        self.require_forecast()
        horizon = inputs.validate_step_count(horizon, "horizon")
        levels = self._resolve_quantile_levels(quantile_levels)
        validate_sampling(frequency, season)
        targets = inputs.read_targets(x)
        past = inputs.read_covariates(past_covariates, "past_covariates", targets, 0, self.capabilities)
        known = inputs.read_covariates(
            known_covariates, "known_covariates", targets, horizon, self.capabilities
        )
        if unsupported := self.capabilities.list_unsupported_inputs(
            past_covariates=len(past[0]) > 0, known_covariates=len(known[0]) > 0
        ):
            raise DynaprobeError(
                f"{self.name} cannot read {' or '.join(unsupported)}. Leave them out, or use a model that "
                "supports them, such as chronos-2. `dynaprobe models` lists what each model supports."
            )
        result = np.empty((len(targets.lengths), len(targets.panel[0]), horizon, len(levels)))
        for rows in inputs.iterate_length_groups(targets.lengths):
            context = int(targets.lengths[rows[-1]])
            request = ForecastRequest(
                target=inputs.stack_padded(targets.panel, rows, context),
                past_covariates=inputs.stack_padded(past, rows, context),
                known_covariates=inputs.stack_padded(known, rows, context + horizon),
                lengths=targets.lengths[rows],
                horizon=horizon,
                quantile_levels=levels,
                frequency=frequency or self.frequency,
                season=season or self.season,
            )
            result[rows] = self._serve_series(request, rows, len(result))
        if (is_invalid := ~np.isfinite(result).all((1, 2, 3))).any():
            raise InvalidForecastError(
                f"{self.name} forecast NaN or infinity for series {is_invalid.argmax()}. Check the model's weights "
                "or code, and that the latest steps of the series have an observed value."
            )
        return result if targets.has_variate_axis else result[:, 0]

    def count_interpolated_values(self, x: SeriesInput) -> int:
        """Return how many missing values of `x` `predict_quantiles` interpolates before this model reads them."""
        if self.capabilities.missing_values:
            return 0
        return sum(int(np.isnan(values).sum()) for values in inputs.read_targets(x).panel)

    def describe_frequency_mismatch(self, frequency: str | None, context: int, horizon: int) -> str:
        """Return a finding if the checkpoint was not pretrained on this sampling frequency, and otherwise "".

        The finding names the revision that upstream would select for `context` and `horizon`, if there is one.
        """
        return ""

    def require_layers(self) -> "Model":
        """Return this model, or raise `NotApplicable` if it has no layers."""
        raise NotApplicable(NO_LAYERS)

    def require_forecast(self) -> Self:
        """Return this model, or raise `NotApplicable` if it gives only embeddings."""
        if not self.limits.max_horizon:
            raise NotApplicable(NO_FORECAST)
        return self

    def validate_context(self, x: ArrayLike, horizon: int) -> Array:
        """Return `x` as float64 of shape (series, context), if one forward pass accepts it and `horizon`."""
        windows = validate_windows(x)
        self.limits.validate_lengths(self.name, windows.shape[1], horizon)
        return windows

    def check_forecast(self, forecast: Array, series_count: int, horizon: int) -> None:
        """Raise an error unless `forecast` is finite and has shape (series_count, horizon)."""
        if forecast.shape != (series_count, horizon):
            raise InvalidForecastError(
                f"{self.name} must return a forecast of shape (series, horizon) = {(series_count, horizon)}; "
                f"got {forecast.shape}."
            )
        if not np.isfinite(forecast).all():
            raise InvalidForecastError(
                f"{self.name} forecast NaN or infinity for finite input. Check its weights or code."
            )

    def _resolve_quantile_levels(self, quantile_levels: Sequence[float] | Array | None) -> tuple[float, ...]:
        if quantile_levels is None:
            return DEFAULT_QUANTILE_LEVELS if self.capabilities.quantiles else MEDIAN_ONLY
        levels = inputs.validate_quantile_levels(quantile_levels)
        if not self.capabilities.quantiles and levels != MEDIAN_ONLY:
            raise DynaprobeError(
                f"{self.name} gives a point forecast, so quantile_levels must be [0.5]; got {list(levels)}. "
                "`dynaprobe models` lists the models that forecast quantiles."
            )
        return levels

    def _serve_series(self, request: ForecastRequest, series_indices: Array, series_count: int) -> Array:
        """Return the quantiles of `request`, which holds these indices of the caller's `series_count` series."""
        return self._serve_request(request)

    def _serve_request(self, request: ForecastRequest) -> Array:
        """Substitute for the capabilities that the model lacks, and compute its quantiles."""
        shape = request.forecast_shape
        if not self.capabilities.missing_values:
            inputs.interpolate_gaps(request)
        if not self.capabilities.multivariate:
            request = inputs.fold_variates(request)
        return self._compute_quantiles(request).reshape(shape)

    def __repr__(self) -> str:
        return f"<{self.name}: {len(self.layers)} layers>"


def validate_sampling(frequency: str | None, season: int | None) -> None:
    """Raise an error unless `frequency` is a pandas alias or None, and `season` a positive integer or None."""
    if frequency is not None:
        get_step_seconds(frequency)
    if season is not None:
        inputs.validate_step_count(season, "season")
