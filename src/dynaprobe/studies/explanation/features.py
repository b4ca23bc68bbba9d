"""The hidden states of a target that a model reads together with one known covariate."""

from collections import deque
from functools import partial

import numpy as np
from torch import Tensor

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import NotApplicable
from dynaprobe.models.forecaster import MEDIAN_ONLY
from dynaprobe.models.interventions import Apply
from dynaprobe.models.model import Model


def extract_covariate_features(model: Model, targets: Array, covariate: Array) -> dict[str, Array]:
    """Return each layer's output averaged over the target's time positions, shape (series, width).

    Args:
        model: A checkpoint that has a token for each variate, or a user's torch model that reads known covariates.
        targets: Shape (series, context).
        covariate: Shape (series, context + horizon).
    """
    network, horizon = model.engine.network, covariate.shape[1] - targets.shape[1]
    if model.checkpoint is not None and not network.has_variate_tokens:
        raise NotApplicable(f"the hidden states of {model.name} can be read only without covariates")
    batches: dict[str, list[Array]] = {layer: [] for layer in model.layers}

    def record_features(layer: str, hidden: Tensor) -> None:
        batches[layer].append(network.select_time_tokens(layer, hidden, horizon).mean(1).cpu().numpy())

    variate, covariates = 0 if network.has_variate_tokens else None, covariate[:, None]
    with model.intervene(
        [Apply(layer, partial(record_features, layer), variate=variate) for layer in batches]
    ):
        if network.has_variate_tokens:
            deque(
                model.iterate_activations(targets, horizon, model.layers[0], known_covariates=covariates), 0
            )
        else:
            model.predict_quantiles(targets, horizon, MEDIAN_ONLY, known_covariates=covariates)
    features = {layer: np.concatenate(rows) for layer, rows in batches.items()}
    if any(len(rows) != len(targets) for rows in features.values()):
        raise NotApplicable("each block must run once per forecast, with one row per series")
    return features
