"""The interface of a forecaster that was fitted on a user's table. Imports no torch."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

from numpy.typing import ArrayLike

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import NotApplicable
from dynaprobe.models.fitted_files import FitRecord
from dynaprobe.models.forecaster import Forecaster
from dynaprobe.models.request import ForecastRequest

if TYPE_CHECKING:
    from dynaprobe.series.panel import Panel

NO_ARRAYS = "this model needs times and named columns, so it cannot forecast a bare array"


class FittedForecaster(Forecaster):
    """A forecaster that reads a panel's columns by name, and its times. It cannot forecast bare arrays."""

    @property
    @abstractmethod
    def fit_record(self) -> FitRecord:
        """The end of the model's training data, and its horizon."""

    @abstractmethod
    def predict_windows(
        self,
        panel: "Panel",
        first_rows: Array,
        cutoff_rows: Array,
        horizon: int,
        quantile_levels: Sequence[float],
        absent_covariate: str | None = None,
    ) -> Array:
        """Forecast the only target of `panel`. No target or past covariate from a window's cutoff on is read.

        Args:
            panel: The series, with the columns that the model was fitted on.
            first_rows: Shape (window,). Each window's first row with an observed target in the panel's value arrays.
            cutoff_rows: Shape (window,). The first row that is forecast.
            horizon: The number of steps to forecast.
            quantile_levels: Levels in (0, 1).
            absent_covariate: A covariate that is replaced by its mean over the context.

        Returns:
            Shape (window, horizon, quantile).
        """

    def predict_quantiles(self, *arguments: object, **options: object) -> NoReturn:
        """Raise `NotApplicable`, because an array has neither times nor column names."""
        raise NotApplicable(NO_ARRAYS)

    def forecast(self, x: ArrayLike, horizon: int = 64) -> NoReturn:
        """Raise `NotApplicable`, because an array has neither times nor column names."""
        raise NotApplicable(NO_ARRAYS)

    def _compute_quantiles(self, request: ForecastRequest) -> NoReturn:
        raise NotApplicable(NO_ARRAYS)
