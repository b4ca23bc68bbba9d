"""Integrated gradients of the horizon's mean forecast, over the time steps of the target's history."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from dynaprobe.analysis.attribution.coalitions import encode_categories
from dynaprobe.analysis.attribution.inputs import ForecastInputs
from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError, NotApplicable
from dynaprobe.models.custom import CustomNetwork
from dynaprobe.models.engines import Engine
from dynaprobe.models.families.chronos import ChronosPipeline
from dynaprobe.models.forecaster import MEDIAN_ONLY
from dynaprobe.models.inputs import interpolate_gaps
from dynaprobe.models.model import Model
from dynaprobe.models.network import Network
from dynaprobe.models.precision import enforce_float32
from dynaprobe.models.quantile_pipeline import compute_scaling, stack_channels
from dynaprobe.models.request import ForecastRequest
from dynaprobe.models.sites import attach_transforms

# Maps float32 histories, (series, context), to their differentiable forecasts, (series, horizon).
type ForecastFunction = Callable[[Tensor], Tensor]

# The numbers of Gauss-Legendre nodes that are tried until the completeness error is within the tolerance.
NODE_COUNTS = (16, 64, 256)
NODES_PER_BATCH = 16
# In standard deviations of the history.
COMPLETENESS_TOLERANCE = 1e-3


@dataclass(frozen=True, repr=False)
class IntegratedGradients:
    """Integrated gradients along the straight path from a constant history at the context's mean, in target units.

    Attributes:
        values: Shape (context,). A missing step that the model masks has 0.
        forecast: The mean over the horizon of the forecast that was differentiated.
        baseline_forecast: The same for the constant history.
    """

    values: Array
    forecast: float
    baseline_forecast: float

    @property
    def completeness_error(self) -> float:
        """The sum of `values`, minus the difference that it should equal."""
        return float(self.values.sum() - (self.forecast - self.baseline_forecast))

    def __repr__(self) -> str:
        return (
            f"IntegratedGradients({len(self.values)} steps, completeness error {self.completeness_error:.2g})"
        )


def compute_integrated_gradients(model: Model, inputs: ForecastInputs) -> IntegratedGradients:
    """Attribute the mean of one forward pass's median to the steps of the history, with the covariates held fixed.

    Args:
        model: The forecaster.
        inputs: The inputs, with only the covariates that `model` reads.

    Raises:
        NotApplicable: If one differentiable pass cannot take these inputs. The message is the reason.
    """
    try:
        model.limits.validate_lengths(model.name, inputs.context, inputs.horizon)
    except DynaprobeError as error:
        raise NotApplicable(f"they need a single forward pass, and {str(error).partition('. ')[0]}") from None
    if np.nanmin(inputs.history) == np.nanmax(inputs.history):
        raise NotApplicable("the history is constant, so it equals their baseline")
    request = _build_request(encode_categories(model, inputs))
    engine = model.select_engine(needs_upstream=bool(model.interventions))
    integrate = _integrate_standardized if engine.network.scale_free else _integrate_numerically
    with enforce_float32(model.device, gradients=True), _open_pass(model, engine, request) as run_pass:
        forecast = partial(_run_with_interventions, model, engine.network, request, run_pass)
        result = integrate(forecast, torch.tensor(request.target[0, 0], device=model.device))
    if not np.isfinite(result.completeness_error):
        raise NotApplicable("the forecast or its gradient is not finite between the history and its mean")
    return result


def _build_request(inputs: ForecastInputs) -> ForecastRequest:
    def stack_role(role: str, length: int) -> Array:
        return np.reshape([item.values for item in inputs.covariates if item.role == role], (1, -1, length))

    return ForecastRequest(
        target=inputs.history[None, None].copy(),
        past_covariates=stack_role("past", inputs.context),
        known_covariates=stack_role("known", inputs.context + inputs.horizon),
        lengths=np.array([inputs.context]),
        horizon=inputs.horizon,
        quantile_levels=MEDIAN_ONLY,
    )


@contextmanager
def _open_pass(model: Model, engine: Engine, request: ForecastRequest) -> Iterator[ForecastFunction]:
    """Yield the model's pass as a function of the history. Fill the gaps of `request` unless the pass accepts them."""
    network, horizon = engine.network, request.horizon
    if isinstance(network, CustomNetwork):
        if not model.capabilities.missing_values:
            interpolate_gaps(request)
        yield lambda histories: _call_custom_network(network, request, histories)
    elif isinstance(pipeline := engine.pipeline, ChronosPipeline):
        history, future = stack_channels(request)
        mean, deviation = compute_scaling(history)
        channels, future_channels = (
            pipeline.convert_to_tensor((x - mean) / deviation) for x in (history, future)
        )
        # Upstream's normalization has a NaN gradient if any value is missing, as the target's future always is.
        with network.module.instance_norm.register_forward_pre_hook(_detach_statistics):
            yield lambda histories: pipeline.predict_levels(
                torch.cat([histories[:, None], channels[:, 1:]], 1), future_channels, 1, MEDIAN_ONLY
            )[:, 0, :, 0]
    elif request.past_covariates.size or request.known_covariates.size:
        raise NotApplicable(f"the differentiable pass of {model.name} takes no covariates")
    else:
        interpolate_gaps(request)
        yield lambda histories: network.predict(histories, horizon)


def _run_with_interventions(
    model: Model, network: Network, request: ForecastRequest, run_pass: ForecastFunction, histories: Tensor
) -> Tensor:
    """Call `run_pass` under the active interventions, for which all `histories` are the same series."""
    scope = model.build_scope(histories.shape[1], request.horizon, np.zeros(len(histories), int), 1)
    if network.has_variate_tokens:
        covariate_count = request.past_covariates.shape[1] + request.known_covariates.shape[1]
        scope = replace(scope, variate_count=1 + covariate_count)
    with attach_transforms(network.sites, scope.build_transforms()):
        return run_pass(histories)


def _call_custom_network(network: CustomNetwork, request: ForecastRequest, histories: Tensor) -> Tensor:
    covariates = {
        name: None if values is None else histories.new_tensor(values.repeat(len(histories), 0))
        for name, values in network.signature.select_covariates(request).items()
    }
    output = network.call_function(histories.clone(), request.horizon, covariates)
    return torch.atleast_3d(output)[..., network.signature.median_index]


def _detach_statistics(norm: nn.Module, arguments: tuple[Tensor, ...]) -> tuple[object, ...]:
    """Make Chronos' mean and scale constants. They are constant anyway for an input that is already standardized."""
    return arguments if len(arguments) > 1 else (arguments[0], norm.forward(arguments[0].detach())[1])


def _integrate_standardized(forecast: ForecastFunction, history: Tensor) -> IntegratedGradients:
    """Integrate f(x) = mean + deviation · forecast((x − mean) / deviation) exactly, with one backward pass.

    f(mean + α · (x − mean)) is linear in α, so the gradient is the same at every point of the path.
    """
    is_observed = ~history.isnan()
    baseline = history[is_observed].mean()
    offsets = (history[is_observed] - baseline).requires_grad_()
    mean, deviation = offsets.mean(), offsets.std(correction=0)
    standardized = history.masked_scatter(is_observed, (offsets - mean) / deviation)
    output = mean + deviation * _average_forecasts(forecast, standardized[None])[0]
    values = torch.zeros_like(history)
    values[is_observed] = offsets.detach() * torch.autograd.grad(output, offsets)[0]
    return IntegratedGradients(values.cpu().numpy(), (baseline + output).item(), baseline.item())


def _integrate_numerically(forecast: ForecastFunction, history: Tensor) -> IntegratedGradients:
    baseline = history.nanmean()
    offsets = history - baseline
    endpoints = baseline + offsets * history.new_tensor([[1], [0]])
    result = IntegratedGradients(
        np.empty(0), *_average_forecasts(forecast, endpoints.requires_grad_()).tolist()
    )
    for node_count in NODE_COUNTS:
        nodes, weights = map(history.new_tensor, np.polynomial.legendre.leggauss(node_count))
        mean_gradient = torch.zeros_like(history)
        for batch in torch.arange(node_count).split(NODES_PER_BATCH):
            points = (baseline + offsets * (nodes[batch, None] + 1) / 2).requires_grad_()
            total = _average_forecasts(forecast, points) @ weights[batch] / 2
            mean_gradient += torch.autograd.grad(total, points, materialize_grads=True)[0].sum(0)
        result = replace(
            result, values=torch.where(history.isnan(), 0, offsets * mean_gradient).cpu().numpy()
        )
        if abs(result.completeness_error) <= COMPLETENESS_TOLERANCE * offsets.square().nanmean().sqrt():
            break
    return result


def _average_forecasts(forecast: ForecastFunction, histories: Tensor) -> Tensor:
    """Return the float64 mean over the horizon of each history's forecast."""
    output = forecast(histories.float())
    if not output.requires_grad:
        raise NotApplicable("the forecast has no gradient with respect to the history")
    return output.double().mean(1)
