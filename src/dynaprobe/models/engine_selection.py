"""Chooses between the fast path and the upstream modules, and detects a user's modifications of the network.

The fast path holds fused and repacked copies of the weights, and bypasses most upstream modules.
"""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain

import torch
from torch import Tensor, nn

from dynaprobe.models.engines import Engine, HookEngine, Positions, StageEngine
from dynaprobe.models.network import Network
from dynaprobe.models.precision import enforce_float32
from dynaprobe.models.sites import INPUT_EMBEDDING

HOOK_REGISTRIES = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")


def list_hook_registries(module: nn.Module) -> list[dict[int, object]]:
    """Return the non-empty hook dictionaries of `module` and its submodules."""
    registries = (getattr(submodule, name) for submodule in module.modules() for name in HOOK_REGISTRIES)
    return [registry for registry in registries if registry]


def describe_structure(module: nn.Module) -> list[object]:
    """Return a value that changes if a submodule, its `forward` or one of its scalar attributes is replaced."""
    return [
        (
            submodule,
            type(submodule).forward,
            {
                name: value
                for name, value in vars(submodule).items()
                if isinstance(value, int | float | str) or callable(value)
            },
        )
        for submodule in module.modules()
    ]


@lru_cache
def get_projection_vector(size: int, device: torch.device) -> Tensor:
    """Return a fixed vector of `size` random values from 1 to 2."""
    return 1 + torch.rand(size, generator=torch.Generator().manual_seed(0)).to(device)


def project_weights(module: nn.Module, device: torch.device) -> Tensor:
    """Return each weight matrix times a fixed vector, and the other parameters and buffers, concatenated.

    Version counters would be cheaper, but they miss writes through `.data` and through numpy views.
    """
    with enforce_float32(device):
        tensors = (tensor.float() for tensor in chain(module.parameters(), module.buffers()))
        projections = [
            tensor.flatten(1) @ get_projection_vector(tensor[0].numel(), tensor.device)
            if tensor.ndim > 1 and tensor.numel()
            else tensor.flatten()
            for tensor in tensors
        ]
        # The bit patterns are compared, so that NaN equals itself.
        return torch.cat([projection.to(device) for projection in projections]).view(torch.int32)


class EngineSelector:
    """Holds a network's engines. After `start_monitoring`, each selection first checks for modifications."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self._fast_engine: Engine | None = None
        self._initial_structure: list[object] | None = None

    def configure(self, device: torch.device, positions: Positions, fast: bool) -> None:
        """Build the engines, and accept the current weights as the unmodified ones."""
        self.device, self.positions, self.fast = device, positions, fast
        self._discard_engines()
        if self._initial_structure is not None:
            self._initial_weights = self._engine_weights = project_weights(self.network.module, device)
        self.select()

    def start_monitoring(self) -> None:
        """Record the network's current state. Call this before other code receives the network."""
        if self._initial_structure is None:
            self._initial_structure = describe_structure(self.network.module)
            self._initial_weights = self._engine_weights = project_weights(self.network.module, self.device)

    def has_modified_weights(self) -> bool:
        """Return whether the weights differ from those at the start of monitoring."""
        if self._initial_structure is None:
            return False
        return not torch.equal(project_weights(self.network.module, self.device), self._initial_weights)

    def has_modified_code(self) -> bool:
        """Return whether the network has hooks, or a structure that differs from the initial one."""
        if self._initial_structure is None:
            return False
        module = self.network.module
        return bool(list_hook_registries(module)) or describe_structure(module) != self._initial_structure

    def select(self, sites: Collection[str] = (), needs_upstream: bool = False) -> Engine:
        """Return the fastest engine that can transform `sites` and that reflects all modifications."""
        if self._initial_structure is not None:
            weights = project_weights(self.network.module, self.device)
            if not torch.equal(weights, self._engine_weights):
                self._engine_weights = weights
                self._discard_engines()
        has_inner_sites = any(site != INPUT_EMBEDDING and site not in self.network.blocks for site in sites)
        if needs_upstream or has_inner_sites or not self.fast or self.has_modified_code():
            return self._upstream_engine
        if self._fast_engine is None:
            with enforce_float32(self.device):
                stages = self.network.build_stages()
            self._fast_engine = (
                StageEngine(self.network, self.positions, stages) if stages else self._upstream_engine
            )
        return self._fast_engine

    @contextmanager
    def suspend_hooks(self) -> Iterator[None]:
        """Disable a user's hooks, for a pass that only measures shapes."""
        registries = [] if self._initial_structure is None else list_hook_registries(self.network.module)
        saved_hooks = [dict(registry) for registry in registries]
        try:
            for registry in registries:
                registry.clear()
            yield
        finally:
            for registry, hooks in zip(registries, saved_hooks, strict=True):
                registry.update(hooks)

    def _discard_engines(self) -> None:
        self._upstream_engine = HookEngine(self.network, self.positions)
        self._fast_engine = None
