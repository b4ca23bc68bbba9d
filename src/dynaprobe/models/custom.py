"""Wrap any torch forecaster, given its blocks and its forecast function."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from dynaprobe.core.arrays import Array
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.architectures import Limits
from dynaprobe.models.black_box import ForecastSignature
from dynaprobe.models.model import Model
from dynaprobe.models.network import Network
from dynaprobe.models.precision import enforce_float32
from dynaprobe.models.request import ForecastRequest

MAX_BATCH_VALUES = 1 << 16


@contextmanager
def freeze_temporarily(module: nn.Module) -> Iterator[None]:
    """Put `module` in evaluation mode without gradients, and restore each flag afterwards."""
    training_flags = {submodule: submodule.training for submodule in module.modules()}
    trainable_parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    module.eval().requires_grad_(False)
    try:
        yield
    finally:
        module.train(training_flags[module])
        for submodule, is_training in training_flags.items():
            submodule.training = is_training
        for parameter in trainable_parameters:
            parameter.requires_grad_(True)


@dataclass(repr=False)
class CustomNetwork(Network):
    """The arguments of `torch_model`."""

    module: nn.Module
    blocks: dict[str, nn.Module]
    function: Callable[..., Tensor]
    signature: ForecastSignature
    read_token_count: int | None
    scale_free: bool

    def predict(self, context: Tensor, horizon: int) -> Tensor:
        output = self.call_function(
            context.clone(), horizon, dict.fromkeys(self.signature.select_covariates())
        )
        return output if self.signature.quantile_levels is None else output[..., self.signature.median_index]

    def call_function(self, context: Tensor, horizon: int, covariates: Mapping[str, Tensor | None]) -> Tensor:
        """Return the output of the user's function, which has the shape that it declared."""
        with freeze_temporarily(self.module):
            output = self.function(context, horizon, **covariates)
        name = f"The forecast function of {type(self.module).__name__}"
        if not isinstance(output, Tensor):
            raise DynaprobeError(f"{name} must return a torch.Tensor; got {type(output).__name__}.")
        if horizon:
            self.signature.validate_shape(output.shape, len(context), horizon, name)
        return output

    def count_read_tokens(self, layer: str, horizon: int) -> int | None:
        return self.read_token_count


class CustomModel(Model):
    """A user's torch module. It stays theirs: they may continue to train it, and `revision` follows."""

    _network: CustomNetwork

    @property
    def network(self) -> CustomNetwork:
        """The wrapped network. Every call runs the user's module itself, so it needs no monitoring."""
        return self._network

    def _prepare_module(self) -> None:
        self.network.module.to(self.device, torch.float32)

    def _compute_quantiles(self, request: ForecastRequest) -> Array:
        outputs = []
        for group in request.truncate_context(self.limits.max_context).split_by_length():
            context = group.target.shape[2]
            self.limits.validate_lengths(self.name, context, group.horizon)
            batch_size = max(1, MAX_BATCH_VALUES // context)
            for start in range(0, len(group.target), batch_size):
                outputs.append(self._forecast_batch(group.select_rows(slice(start, start + batch_size))))
        return self.network.signature.interpolate_levels(np.concatenate(outputs), request.quantile_levels)[
            :, None
        ]

    def _forecast_batch(self, batch: ForecastRequest) -> Array:
        def convert_to_tensor(values: Array) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=self.device)

        context = batch.target[:, 0]
        mean, deviation = np.zeros((len(context), 1)), np.ones((len(context), 1))
        if self.network.scale_free:
            mean = np.nanmean(context, 1, keepdims=True)
            is_varying = np.nanmax(context, 1, keepdims=True) > np.nanmin(context, 1, keepdims=True)
            deviation = np.where(is_varying, np.nanstd(context, 1, keepdims=True), 1)
        covariates = {
            name: None if values is None else convert_to_tensor(values)
            for name, values in self.network.signature.select_covariates(batch).items()
        }
        with enforce_float32(self.device):
            standardised = convert_to_tensor((context - mean) / deviation)
            output = (
                self.network.call_function(standardised, batch.horizon, covariates).detach().cpu().numpy()
            )
        # The transposes broadcast over the quantile axis, where there is one.
        return (output.T * deviation.T + mean.T).T


def torch_model(
    module: nn.Module,
    blocks: Iterable[nn.Module] | Mapping[str, nn.Module],
    forecast: Callable[..., Tensor],
    *,
    name: str | None = None,
    read_tokens: int | None = None,
    standardise: bool = False,
    limits: Limits | None = None,
    device: str = "cpu",
    quantile_levels: Sequence[float] | None = None,
    past_covariates: bool = False,
    known_covariates: bool = False,
    missing_values: bool = False,
) -> Model:
    """Wrap a torch forecaster as a `Model`.

    Args:
        module: The network. It is moved to `device` in float32. It is frozen and in evaluation mode only while
            the wrapper runs it, so training can continue between calls.
        blocks: The submodules to probe and edit, from input to output. Each returns shape (series, ..., width).
        forecast: Maps a tensor of shape (series, context) and a horizon to (series, horizon), differentiably.
        name: The name in results. The default is the module's class name.
        read_tokens: How many of the last tokens the forecast is read from. Edits apply to those. None means all.
        standardise: Give the network contexts of mean 0 and standard deviation 1, and undo that on its forecast.
            Covariates are passed unchanged.
        limits: The context and horizon lengths that the network accepts.
        device: "auto", "cpu" or "cuda".
        quantile_levels: `forecast` returns shape (series, horizon, quantile) at these levels, which include 0.5.
        past_covariates: `forecast` takes this keyword: shape (series, covariate, context), or None.
        known_covariates: `forecast` takes this keyword: shape (series, covariate, context + horizon), or None.
        missing_values: `forecast` accepts NaN. Otherwise `predict_quantiles` interpolates gaps first.
    """
    names_by_id = {id(submodule): submodule_name for submodule_name, submodule in module.named_modules()}
    submodules = list(blocks.values() if isinstance(blocks, Mapping | nn.ModuleDict) else blocks)
    if not submodules or any(id(submodule) not in names_by_id for submodule in submodules):
        raise DynaprobeError("`blocks` must be one or more submodules of `module`, from input to output.")
    layers = list(blocks) if isinstance(blocks, Mapping) else [names_by_id[id(block)] for block in submodules]
    signature = ForecastSignature(quantile_levels, past_covariates, known_covariates, missing_values)
    blocks_by_layer = dict(zip(layers, submodules, strict=True))
    network = CustomNetwork(module, blocks_by_layer, forecast, signature, read_tokens, standardise)
    return CustomModel(
        network,
        name or type(module).__name__,
        limits or Limits(),
        capabilities=signature.capabilities,
        device=device,
        owns_network=True,
    )
