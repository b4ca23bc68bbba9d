"""Splits a `predict_quantiles` request so that interventions treat each series as they would treat it alone."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.quantile_pipeline import count_steps_since_first_observation
from dynaprobe.models.request import ForecastRequest
from dynaprobe.models.scopes import PassScope

if TYPE_CHECKING:
    from dynaprobe.models.model import Model


def iterate_intervened_groups(
    model: "Model", request: ForecastRequest, series_indices: Array, series_count: int
) -> Iterator[tuple[Array, ForecastRequest, PassScope]]:
    """Yield the rows, the request and the scope of each group of series that may share a pass.

    A group has no padding, which would shift token indices. Pipelines reorder and repeat rows, so an intervention
    with a value per series gets one series at a time.
    """
    scope = model.build_scope(0, request.horizon, series_indices, series_count)
    validate_token_restrictions(model, request, scope)
    if scope.network.has_variate_tokens:
        variates = request.target, request.past_covariates, request.known_covariates
        scope = replace(scope, variate_count=sum(values.shape[1] for values in variates))
    if any(intervention.may_vary_by_series(series_count) for intervention in scope.interventions):
        labels = np.arange(len(series_indices))
    else:
        lengths = np.stack([request.lengths, count_steps_since_first_observation(request)], 1)
        labels = np.unique(lengths, axis=0, return_inverse=True)[1]
    for label in range(labels.max() + 1):
        rows = np.flatnonzero(labels == label)
        group = request.select_rows(rows)
        context_length = int(group.lengths[0])
        yield rows, group, replace(scope, context_length=context_length, series_indices=series_indices[rows])


def validate_token_restrictions(model: "Model", request: ForecastRequest, scope: PassScope) -> None:
    """Raise an error if an intervention selects tokens or variates that the pipeline has in other positions."""
    for intervention in scope.interventions:
        if intervention.variate is not None and not scope.network.has_same_pipeline_variates(request):
            raise DynaprobeError(
                f"{intervention} selects a variate of one pass, but {model.name} needs several passes for "
                f"horizon={request.horizon}. Use a horizon of at most {model.limits.max_horizon}, or remove variate=."
            )
    restricted = [intervention for intervention in scope.interventions if intervention.token is not None]
    if restricted and request.horizon > model.limits.max_horizon:
        raise DynaprobeError(
            f"{restricted[0]} selects tokens of one pass, but {model.name} needs several passes for "
            f"horizon={request.horizon}. Use a horizon of at most {model.limits.max_horizon}, or remove token=."
        )
    if restricted and not scope.network.has_same_pipeline_tokens(request):
        raise DynaprobeError(
            f"{restricted[0]} selects tokens of `forecast`, but the pipeline behind predict_quantiles of "
            f"{model.name} has other tokens. Remove token=, or call `forecast`."
        )
