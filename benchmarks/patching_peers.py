"""Activation patching with nnsight and tsfm-lens, the references for `patch_activations`.

nnsight patches built-in types, so `run_in_peer_process` calls these functions in a process of their own, which has
the packages of envs/patching.txt.
"""

import importlib.util
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial, reduce
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dynaprobe.core.arrays import Array
from dynaprobe.models.checkpoints import find_checkpoint
from dynaprobe.models.environments import activate_environment
from dynaprobe.models.loading import load_model
from dynaprobe.models.network import Network
from dynaprobe.models.precision import enforce_float32

LENS_ADAPTERS = {"chronos-bolt-small": "chronos_bolt", "chronos-2": "chronos2", "timesfm-2.5": "timesfm"}
# Small batches are timed repeatedly, until they have covered this many series.
MIN_TIMED_SERIES = 16


def run_in_peer_process[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Return `function(*arguments)` from a new process that can import the peers."""
    with ProcessPoolExecutor(1, get_context("spawn"), activate_environment, ("patching",)) as executor:
        return executor.submit(function, *arguments).result()


def get_block_path(network: Network, layer: str) -> str:
    """Return the upstream name of the block `layer`."""
    return next(name for name, module in network.module.named_modules() if module is network.blocks[layer])


def compute_recovery(patched: Array, source: Array, target: Array) -> float:
    """Return the recovery of forecasts from standardized contexts."""
    return float(((patched - target) * (source - target)).sum() / np.square(source - target).sum())


class OnePass(nn.Module):
    """The upstream forward pass alone, without the pipeline around it."""

    def __init__(self, network: Network, horizon: int) -> None:
        super().__init__()
        self.module, self.predict = network.module, partial(network.predict, horizon=horizon)

    def forward(self, context: Tensor) -> Tensor:
        return self.predict(context)


class NnsightPatcher:
    """Patches the upstream module at `path` with nnsight. Contexts are (series, context) arrays."""

    def __init__(self, network: Network, horizon: int, device: torch.device) -> None:
        from nnsight import NNsight

        self.wrapper, self.device = NNsight(OnePass(network, horizon)), device

    def read(self, context: Array, path: str) -> tuple[Array, Tensor]:
        """Return the forecast, and the output of the block at `path`."""
        tensor, envoy = self._convert(context), self._get_envoy(path)
        with self.wrapper.trace(tensor):
            activation = envoy.output[0].save()
            forecast = self.wrapper.output.save()
        return forecast.cpu().numpy(), activation

    def patch(self, context: Array, path: str, token: int, activation: Tensor) -> Array:
        """Return the forecast with one token of the block's output taken from `activation`."""
        tensor, envoy = self._convert(context), self._get_envoy(path)
        with self.wrapper.trace(tensor):
            envoy.output[0][:, token] = activation[:, token]
            forecast = self.wrapper.output.save()
        return forecast.cpu().numpy()

    def zero_inputs(self, context: Array, path: str, features: slice) -> Array:
        """Return the forecast with these input features of the module at `path` set to 0."""
        tensor, envoy = self._convert(context), self._get_envoy(path)
        with self.wrapper.trace(tensor):
            envoy.input[..., features] = 0
            forecast = self.wrapper.output.save()
        return forecast.cpu().numpy()

    def _convert(self, context: Array) -> Tensor:
        return torch.tensor(context, dtype=torch.float32, device=self.device)

    def _get_envoy(self, path: str) -> Any:
        return reduce(
            lambda envoy, name: envoy[int(name)] if name.isdigit() else getattr(envoy, name),
            path.split("."),
            self.wrapper.module,
        )


class LensPatcher:
    """Patches as the patching analysis of tsfm-lens does: `token_patch` around the adapter's `predict`."""

    def __init__(self, name: str, context_length: int, horizon: int, device: torch.device) -> None:
        # The package's `__init__` imports its entire pipeline, which needs zarr 2. Patching needs none of that.
        spec = importlib.util.find_spec("tsfm_lens")
        assert spec is not None
        sys.modules["tsfm_lens"] = importlib.util.module_from_spec(spec)
        from tsfm_lens.config import DataConfig, ModelConfig
        from tsfm_lens.extraction import hooks
        from tsfm_lens.models import build_adapter

        config = ModelConfig(name, LENS_ADAPTERS[name], str(find_checkpoint(name)[0].directory))
        data_config = DataConfig(context_len=context_length, horizon=horizon)
        self.adapter = build_adapter(config, data_config, device, torch.float32)
        self.adapter.ensure_loaded()
        self.hooks, self.horizon = hooks, horizon

    def read(self, context: Array, path: str) -> tuple[Array, Tensor]:
        with self.hooks.ActivationCatcher(self.adapter.module, [path]) as catcher:
            return self.adapter.predict(context, self.horizon, [0.5])["point"], catcher.collect()[path]

    def patch(self, context: Array, path: str, token: int, activation: Tensor) -> Array:
        tokens = slice(token, token + 1)
        with self.hooks.token_patch(self.adapter.module, path, lambda _count: tokens, activation[:, tokens]):
            return self.adapter.predict(context, self.horizon, [0.5])["point"]


def compute_nnsight_references(
    checkpoint: str, source: Array, target: Array, horizon: int, ablated_path: str, features: slice
) -> tuple[Array, Array]:
    """Return the (layer, token) recovery of a model whose layers have equal tokens, and an ablated forecast."""
    model = load_model(checkpoint, "cpu", fast=False).require_layers()
    patcher, recovery = NnsightPatcher(model.network, horizon, model.device), []
    for path in (get_block_path(model.network, layer) for layer in model.layers):
        source_forecast, activation = patcher.read(source, path)
        target_forecast, _ = patcher.read(target, path)
        forecasts = [patcher.patch(target, path, token, activation) for token in range(activation.shape[1])]
        recovery.append(
            [compute_recovery(forecast, source_forecast, target_forecast) for forecast in forecasts]
        )
    return np.array(recovery), patcher.zero_inputs(target, ablated_path, features)


def time_peers(
    name: str,
    device: str,
    pairs: tuple[Array, Array],
    horizon: int,
    cell: tuple[str, int],
    batch_sizes: Sequence[int],
    clock_name: str,
) -> dict[str, tuple[float, dict[int, float]]]:
    """Return each peer's recovery of the (layer, token) `cell`, and its seconds per patched series by batch size."""
    model, (source, target) = load_model(name, device, fast=False).require_layers(), pairs
    path, clock, results = get_block_path(model.network, cell[0]), getattr(time, clock_name), {}
    builders: dict[str, Callable[[], LensPatcher | NnsightPatcher]] = {
        "tsfm-lens": partial(LensPatcher, name, source.shape[1], horizon, model.device),
        "nnsight": partial(NnsightPatcher, model.network, horizon, model.device),
    }
    for peer, build_patcher in builders.items():
        patcher, seconds = build_patcher(), {}
        with enforce_float32(model.device):
            (source_forecast, activation), (target_forecast, _) = (patcher.read(x, path) for x in pairs)
            patched = patcher.patch(target, path, cell[1], activation)
            for size in batch_sizes:
                rows, repeat_count = np.arange(size) % len(source), max(1, MIN_TIMED_SERIES // size)
                run_cell = partial(patcher.patch, target[rows], path, cell[1], activation[rows.tolist()])
                if model.device.type == "cuda":
                    run_cell()
                start = clock()
                for _ in range(repeat_count):
                    run_cell()
                seconds[size] = (clock() - start) / (repeat_count * size)
        results[peer] = compute_recovery(patched, source_forecast, target_forecast), seconds
    return results
