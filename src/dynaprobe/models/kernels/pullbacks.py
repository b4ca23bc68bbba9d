"""Lets a module define a backward pass that receives all cotangents of a Jacobian sweep at once.

A pullback (vector-Jacobian product) of a (..., token, width) output receives a tensor of shape (..., token, cotangent,
width), so that the cotangents of one token form one matrix. It does not modify that tensor, and returns a new one.
A sweep calls the pullbacks directly. They are also registered with autograd, for passes that run other code as well.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from dynaprobe.models.network import Linearization, Pullback, UpstreamModule

SubstitutionRules = Mapping[type, Callable[[UpstreamModule], nn.Module]]
"""Maps an upstream module type to a function that builds its replacement."""


class _BatchedPullback(torch.autograd.Function):
    @staticmethod
    def forward(cotangent: Tensor, pullback: Pullback) -> Tensor:
        return pullback(cotangent.unsqueeze(-2).contiguous()).squeeze(-2)

    @staticmethod
    def setup_context(ctx: object, inputs: object, output: object) -> None:
        pass

    @staticmethod
    def vmap(  # type: ignore[override]
        info: object, in_dims: tuple[int, None], cotangents: Tensor, pullback: Pullback
    ) -> tuple[Tensor, int]:
        gradient = pullback(cotangents.movedim(in_dims[0], -2).contiguous())
        return gradient, gradient.ndim - 2


class _Linearized(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, linearize: Callable[..., Linearization], *inputs: Tensor) -> Tensor:
        output, ctx.pullbacks = linearize(*(value.detach() for value in inputs))
        # A pullback may reference `output`. Detaching avoids a reference cycle through this autograd node.
        return output.detach()

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        return None, *(
            _BatchedPullback.apply(cotangent, pullback) if needs_gradient else None
            for pullback, needs_gradient in zip(ctx.pullbacks, ctx.needs_input_grad[1:], strict=True)
        )


def call_with_pullbacks(linearize: Callable[..., Linearization], *inputs: Tensor) -> Tensor:
    """Return the output of `linearize(*inputs)`, and register its pullbacks with autograd."""
    if any(value.requires_grad for value in inputs):
        return _Linearized.apply(linearize, *inputs)
    return linearize(*inputs)[0]


class Kernel(nn.Module):
    """A module with frozen weights whose `linearize` method returns its output and its pullbacks."""

    linearize: Callable[..., Linearization]

    # Submodules are plain attributes: none needs registering, and `nn.Module.__getattr__` is slow.
    __setattr__ = object.__setattr__  # type: ignore[assignment]

    def forward(self, *inputs: Tensor, **options: object) -> Tensor:
        return call_with_pullbacks(partial(self.linearize, **options), *inputs)


def compose_linearizations(x: Tensor, *functions: Callable[[Tensor], Linearization]) -> Linearization:
    """Apply `functions` to `x` in order. Return the output, and the pullback to `x`."""
    pullbacks = []
    for linearize in functions:
        x, (pullback, *_) = linearize(x)
        pullbacks.append(pullback)

    def pull_back(cotangents: Tensor) -> Tensor:
        for pullback in reversed(pullbacks):
            cotangents = pullback(cotangents)
        return cotangents

    return x, [pull_back]


class Chain(Kernel):
    """The composition of single-input kernels, applied in order. The first receives the options."""

    def __init__(self, *kernels: Kernel) -> None:
        super().__init__()
        self.kernels = kernels

    def forward(self, x: Tensor, **options: object) -> Tensor:  # type: ignore[override]
        # Unlike `linearize`, this frees each kernel's intermediate tensors before the next one runs.
        for kernel in self.kernels:
            x, options = kernel.forward(x, **options), {}
        return x

    def linearize(self, x: Tensor, **options: object) -> Linearization:
        first, *others = (kernel.linearize for kernel in self.kernels)
        return compose_linearizations(x, partial(first, **options), *others)


class Differentiated(Kernel):
    """Any differentiable function of one tensor, with a pullback from autograd."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:  # type: ignore[override]
        return self.function(x)

    def linearize(self, x: Tensor) -> Linearization:
        with torch.enable_grad():
            y = self.function(leaf := x.detach().requires_grad_())

        def pull_back(cotangents: Tensor) -> Tensor:
            (gradient,) = sweep_autograd(y, [leaf], cotangents.movedim(-2, 0))
            return gradient.movedim(0, -2).contiguous()

        return y.detach(), [pull_back]


def sweep_autograd(output: Tensor, inputs: Sequence[Tensor], cotangents: Tensor) -> list[Tensor]:
    """Return the (cotangent, ...) gradient of each of `inputs`, given (cotangent, ...) cotangents of `output`."""

    def compute_gradients(cotangent: Tensor) -> list[Tensor]:
        gradients = torch.autograd.grad(output, inputs, cotangent, retain_graph=True, allow_unused=True)
        return [
            torch.zeros_like(value) if gradient is None else gradient
            for gradient, value in zip(gradients, inputs, strict=True)
        ]

    return torch.vmap(compute_gradients)(cotangents)


def substitute_modules(module: nn.Module, rules: SubstitutionRules) -> UpstreamModule:
    """Return a copy of `module` that shares its weights, with each submodule of a type in `rules` replaced."""
    if type(module) in rules:
        return rules[type(module)](module)
    optimized_module = copy.copy(module)
    optimized_module._modules = {
        name: None if child is None else substitute_modules(child, rules)
        for name, child in module._modules.items()
    }
    return optimized_module
