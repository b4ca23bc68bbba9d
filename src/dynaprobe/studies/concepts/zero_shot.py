"""The stage that scores a pretrained model on the windows of the concept forecaster."""

import numpy as np
import xarray as xr

from dynaprobe.models.forecaster import Forecaster
from dynaprobe.studies.concepts.metrics import compute_window_errors
from dynaprobe.studies.concepts.windows import ConceptWindows


def score_zero_shot(model: Forecaster, name: str, windows: ConceptWindows, future_known: bool) -> xr.Dataset:
    """Return the errors of `model`'s median forecast under `name`. It receives the concept forecaster's inputs."""
    target, covariates = windows.past[:, :, 0], windows.past[:, :, 1:]
    if future_known:
        covariates = np.concatenate([covariates, windows.future_covariates], axis=1)
    forecast = model.predict_quantiles(
        target,
        windows.task.horizon,
        [0.5],
        past_covariates=covariates.mT if covariates.size and not future_known else None,
        known_covariates=covariates.mT if covariates.size and future_known else None,
    )
    return compute_window_errors({name: forecast[..., 0]}, windows)
