"""The upstream packages' forecasts, edits and Jacobians. The tests compare with these, and the benchmarks time them."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from dynaprobe.core.arrays import Array
from dynaprobe.models import architectures
from dynaprobe.models.checkpoints import find_checkpoint
from dynaprobe.models.kernels.linear import MatrixProduct, pack_linear
from dynaprobe.models.network import Network

PointPipeline = Callable[[Array, int, int], Array]
BENCHMARKED_MODELS = ["ttm-r2", "chronos-bolt-tiny", "chronos-bolt-small", "chronos-2", "timesfm-2.5"]


class BackendProduct(torch.autograd.Function):
    """A `MatrixProduct` whose backward pass is its transposed product, on all cotangents at once."""

    @staticmethod
    def forward(x: torch.Tensor, product: MatrixProduct, transposed_product: MatrixProduct) -> torch.Tensor:
        return product(x)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        ctx.products = inputs[2], inputs[1]

    @staticmethod
    def backward(ctx: Any, cotangent: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return BackendProduct.apply(cotangent, *ctx.products), None, None

    @staticmethod
    def vmap(  # type: ignore[override]
        info: object, in_dims: tuple[int, ...], x: torch.Tensor, product: MatrixProduct, _transposed: object
    ) -> tuple[torch.Tensor, int]:
        return product(x.movedim(in_dims[0], 0)), 0


def install_matrix_backend(module: torch.nn.Module) -> None:
    """Make each `nn.Linear` in `module` choose between MKL and oneDNN as dynaprobe's kernels do."""

    def multiply(products: tuple[MatrixProduct, MatrixProduct], x: torch.Tensor) -> torch.Tensor:
        return BackendProduct.apply(x, *products) if x.requires_grad else products[0](x)

    for linear in module.modules():
        if isinstance(linear, torch.nn.Linear):
            kernel = pack_linear(linear)
            vars(linear)["forward"] = partial(multiply, (kernel.product, kernel.transposed_product))


def load_pipeline(source: str, device: str = "cpu", uses_backend: bool = False) -> PointPipeline:
    """Return the upstream one-pass median as a function of (series, context) windows, horizon and batch size.

    `uses_backend` applies `install_matrix_backend` to the network.
    """
    checkpoint, _ = find_checkpoint(source)
    directory = str(checkpoint.directory)
    if checkpoint.family is architectures.TIMESFM:
        import timesfm

        model = timesfm.TimesFM_2p5_200M_torch(torch_compile=False)
        model.model.device, model.model.device_count = torch.device(device), 1
        model.load_checkpoint(directory)
        module = model.model

        def predict(x: Array, horizon: int) -> Array:
            single_pass_options = {"force_flip_invariance": False, "infer_is_positive": False}
            lengths = {"max_context": x.shape[1], "max_horizon": 128, "per_core_batch_size": len(x)}
            model.compile(timesfm.ForecastConfig(**lengths, **single_pass_options))
            return model.forecast(horizon, list(x))[0]

    elif checkpoint.family is architectures.TTM:
        from tsfm_public.models.tinytimemixer import TinyTimeMixerForPrediction

        module = model = TinyTimeMixerForPrediction.from_pretrained(directory).to(device).eval()

        @torch.no_grad()
        def predict(x: Array, horizon: int) -> Array:
            output = model(torch.tensor(x[..., None], dtype=torch.float32, device=device))
            return output.prediction_outputs[:, :horizon, 0].cpu().numpy()

    elif checkpoint.family is architectures.FLOWSTATE:
        from tsfm_public.models.flowstate import FlowStateForPrediction

        module = model = FlowStateForPrediction.from_pretrained(directory).to(device).eval()

        @torch.no_grad()
        def predict(x: Array, horizon: int) -> Array:
            context = torch.tensor(x[..., None], dtype=torch.float32, device=device)
            output = model(context, prediction_length=horizon, prediction_type="median")
            return output.prediction_outputs[..., 0].cpu().numpy()

    elif checkpoint.family is architectures.PATCHTST:
        from tsfm_public.models.patchtst_fm import PatchTSTFMForPrediction

        module = model = PatchTSTFMForPrediction.from_pretrained(directory).to(device).eval()

        @torch.no_grad()
        def predict(x: Array, horizon: int) -> Array:
            context = list(torch.tensor(x, dtype=torch.float32, device=device))
            output = model(context, prediction_length=horizon, quantile_levels=[0.5])
            return np.array([quantiles.cpu().numpy().ravel() for quantiles in output.quantile_outputs])

    else:
        from chronos import BaseChronosPipeline

        model = BaseChronosPipeline.from_pretrained(directory)
        module = model.model.to(device)

        def predict(x: Array, horizon: int) -> Array:
            medians, _ = model.predict_quantiles(
                list(torch.tensor(x, dtype=torch.float32)), horizon, quantile_levels=[0.5]
            )
            return np.array([median.numpy().ravel() for median in medians])

    if uses_backend:
        install_matrix_backend(module)
    return lambda x, horizon, batch_size: np.concatenate(
        [predict(x[start : start + batch_size], horizon) for start in range(0, len(x), batch_size)]
    )


def forecast_with_hooks(
    network: Network, x: Array, horizon: int, transforms: dict[str, Callable[[torch.Tensor], torch.Tensor]]
) -> torch.Tensor:
    """Return the forecast of a full upstream pass, with each transform applied to its layer's output."""

    def build_hook(transform: Callable[[torch.Tensor], torch.Tensor]) -> Callable[..., Any]:
        def apply_transform(_block: torch.nn.Module, _inputs: object, output: Any) -> Any:
            if isinstance(output, torch.Tensor):
                return transform(output)
            if isinstance(output, dict):
                name = next(iter(output))
                output[name] = transform(output[name])
                return output
            return getattr(output, "_make", tuple)([transform(output[0]), *output[1:]])

        return apply_transform

    with ExitStack() as hooks:
        for layer, transform in transforms.items():
            hooks.enter_context(network.blocks[layer].register_forward_hook(build_hook(transform)))
        return network.predict(next(network.module.parameters()).new_tensor(x), horizon)


@torch.no_grad()
def forecast_with_edit(network: Network, x: Array, horizon: int, layer: str, edit: Array) -> Array:
    """Return the forecast of a full upstream pass, with a (series, state) `edit` added to `layer`."""

    def add_edit(hidden: torch.Tensor) -> torch.Tensor:
        hidden = hidden.transpose(*network.layout.swapped_axes)
        flattened = hidden.reshape(len(x), -1).clone()
        flattened[:, -edit.shape[1] :] += flattened.new_tensor(edit)
        return flattened.view(hidden.shape).transpose(*network.layout.swapped_axes)

    return forecast_with_hooks(network, x, horizon, {layer: add_edit}).cpu().numpy()


def sweep_jacobian_tensors(
    network: Network, x: Array, horizon: int, layers: Sequence[str]
) -> dict[str, torch.Tensor]:
    """Return the Jacobians of all `layers`, on the network's device, from one batched backward sweep."""
    outputs = {}

    def build_recorder(layer: str) -> Callable[[torch.Tensor], torch.Tensor]:
        return lambda hidden: outputs.setdefault(layer, hidden.requires_grad_())

    with sdpa_kernel(SDPBackend.MATH):
        forecast = forecast_with_hooks(
            network, x, horizon, {layer: build_recorder(layer) for layer in layers}
        )
        cotangents = torch.eye(horizon, dtype=forecast.dtype, device=forecast.device)[:, None].expand(
            -1, len(x), -1
        )
        gradients = torch.vmap(
            lambda cotangent: torch.autograd.grad(forecast, list(outputs.values()), cotangent)
        )(cotangents)
    series_axis = max(network.layout.swapped_axes)
    return {
        layer: gradient.movedim(1 + series_axis, 0)[
            ..., -(network.count_read_tokens(layer, horizon) or 0) :, :
        ].flatten(2)
        for layer, gradient in zip(outputs, gradients, strict=True)
    }


def sweep_jacobians(network: Network, x: Array, horizon: int, layers: Sequence[str]) -> dict[str, Array]:
    """Return the result of `sweep_jacobian_tensors` as arrays, each of shape (series, horizon, state)."""
    jacobians = sweep_jacobian_tensors(network, x, horizon, layers)
    return {layer: jacobian.cpu().numpy() for layer, jacobian in jacobians.items()}
