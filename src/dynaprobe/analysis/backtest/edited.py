"""A model with a deployed edit, as a forecaster that a backtest can score."""

import numpy as np
from numpy.typing import ArrayLike

from dynaprobe.analysis.steering.readout import DeployedEdit
from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.architectures import Limits
from dynaprobe.models.forecaster import Forecaster
from dynaprobe.models.request import ForecastRequest


class EditedModel(Forecaster):
    """A point forecaster that applies an edit to every series, whether or not the series has the edit's change.

    Args:
        model: The model that the edit was fitted on.
        edit: The result of `fit_edit` or `DeployedEdit.load`. Its context length is required, and its horizon is
            the longest one.
        strength: The multiple of the edit to apply. With 0, this is the same forward pass without the edit.
        name: The name in results. The default is made from the model's name and the edit's parameter.
    """

    def __init__(
        self, model: Forecaster, edit: DeployedEdit, strength: float = 1.0, name: str | None = None
    ) -> None:
        self.model, self.edit, self.strength = model.require_layers(), edit, strength
        self.name = name or f"{model.name} + {strength:g} × {edit.parameter} edit"
        self.limits = Limits(edit.context, edit.context, edit.horizon)

    @property
    def revision(self) -> str:
        """The revision of the weights that are edited."""
        return self.model.revision

    def forecast(self, x: ArrayLike, horizon: int = 64) -> Array:
        """Return the edited forecast, shape (series, horizon), for `x` of shape (series, context)."""
        return self.edit.apply(self.model, self.validate_context(x, horizon), self.strength)[:, :horizon]

    def _compute_quantiles(self, request: ForecastRequest) -> Array:
        context, horizon = self.edit.context, self.edit.horizon
        if request.lengths.min() < context or request.horizon > horizon:
            raise DynaprobeError(
                f"The edit needs {context} steps of context and a horizon of at most {horizon}; got "
                f"{request.lengths.min()} and {request.horizon}. Change those, or fit an edit for these lengths."
            )
        x = request.target[:, 0, -context:]
        # A constant context has no scale for the edit to act on, so it is continued.
        forecast, is_varying = np.repeat(x[:, -1:], request.horizon, 1), np.ptp(x, axis=1) > 0
        if is_varying.any():
            forecast[is_varying] = self.forecast(x[is_varying], request.horizon)
        return forecast[:, None, :, None]
