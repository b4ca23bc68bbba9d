"""Quantile forecasts by split conformal prediction: the point forecast ± a quantile of the validation errors.

The errors are standardized as the network's output is. So an interval is wider for a larger series of a panel, and is
asymmetric for a skewed target.
"""

from collections.abc import Sequence

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.studies.concepts.forecaster import ConceptForecaster, EncodedWindows
from dynaprobe.studies.concepts.windows import ConceptWindows

COVERAGES = np.linspace(0, 1, 201)
# Neighboring leads are pooled until there are this many errors.
MIN_ERROR_COUNT = 200


def fit_error_quantiles(model: ConceptForecaster, validation: ConceptWindows) -> Array:
    """Return the quantiles of the absolute standardized error, with shape (horizon, coverage)."""
    encoded, standardize = model.encode(model.build_inputs(validation)), model.scaling.standardize_target
    errors = np.abs(standardize(validation.target) - standardize(model.decode(encoded)))
    errors /= encoded.scale.cpu().numpy()
    counts, quantiles = (~np.isnan(errors)).sum(0), []
    for lead in range(model.task.horizon):
        nearest = np.argsort(np.abs(np.arange(len(counts)) - lead), kind="stable")
        pooled = nearest[: 1 + np.searchsorted(counts[nearest].cumsum(), MIN_ERROR_COUNT)]
        quantiles.append(np.nanquantile(errors[:, pooled], COVERAGES))
    return np.stack(quantiles)


def compute_quantile_forecast(
    model: ConceptForecaster, encoded: EncodedWindows, forecast: Array, levels: Sequence[float]
) -> Array:
    """Return shape (window, horizon, quantile) around `forecast`, which is the median of shape (window, horizon)."""
    if model.error_quantiles is None:
        raise DynaprobeError(
            "This model's file holds no validation errors, from which quantiles are computed. Fit the model again."
        )
    signed_coverages = 2 * np.array(levels) - 1
    half_widths = np.stack(
        [np.interp(np.abs(signed_coverages), COVERAGES, row) for row in model.error_quantiles]
    )
    offsets = np.sign(signed_coverages) * half_widths * encoded.scale.cpu().numpy()[..., None]
    return model.scaling.restore_target(model.scaling.standardize_target(forecast)[..., None] + offsets)
