"""Computes the Jacobians of a traced batch, in one backward pass for all layers, horizon steps and series."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.engines import Engine, StageEngine, Trace
from dynaprobe.models.kernels.pullbacks import sweep_autograd


def select_state_tokens(engine: Engine, trace: Trace, layer: str) -> Tensor:
    """Return the (series, token, width) output of `layer` at the edited positions."""
    return engine.select_edited_tokens(layer, trace.hidden[layer], trace.horizon)


def can_call_pullbacks(engine: Engine, trace: Trace) -> bool:
    """Return whether a sweep of `trace` needs no autograd through the blocks. Such a sweep is thread-safe."""
    return isinstance(engine, StageEngine) and engine.has_pullbacks and not trace.scope.has_transforms


def sweep_jacobians(
    engine: Engine, trace: Trace, layers: Sequence[str], deviation: Tensor
) -> dict[str, Tensor]:
    """Return each layer's (series, horizon, state) Jacobian.

    Args:
        engine: The engine that produced `trace`.
        trace: A pass that retains `layers`.
        layers: The layers to differentiate with respect to.
        deviation: Shape (series, 1). It converts the forecast to the data's units.
    """
    if can_call_pullbacks(engine, trace):
        assert isinstance(engine, StageEngine)
        return _sweep_pullbacks(engine, trace, layers, deviation)
    return _sweep_replay(engine, trace, layers, deviation)


def _sweep_replay(
    engine: Engine, trace: Trace, layers: Sequence[str], deviation: Tensor
) -> dict[str, Tensor]:
    """Differentiate a replay with autograd, which follows any module, hook or intervention."""
    zero_edits = {
        layer: torch.zeros_like(select_state_tokens(engine, trace, layer).flatten(1), requires_grad=True)
        for layer in layers
    }
    # The fused attention kernels have no batched backward pass.
    with sdpa_kernel(SDPBackend.MATH):
        forecast = engine.replay(trace, zero_edits)
        if not forecast.requires_grad:
            raise DynaprobeError(
                "The forecast has no gradient with respect to the blocks. Remove no_grad, detach and numpy "
                "from the forecast function: call the network itself, not its pipeline."
            )
        cotangents = torch.eye(trace.horizon, device=deviation.device)[:, None] * deviation
        gradients = sweep_autograd(forecast, list(zero_edits.values()), cotangents)
    return {layer: gradient.transpose(0, 1) for layer, gradient in zip(layers, gradients, strict=True)}


def _sweep_pullbacks(
    engine: StageEngine, trace: Trace, layers: Sequence[str], deviation: Tensor
) -> dict[str, Tensor]:
    """Call the pullbacks of the stages directly, which avoids autograd's dispatch and its copies."""
    stages, horizon, last_index = engine.stages, trace.horizon, len(engine.layers) - 1
    first_index = min(map(engine.layers.index, layers))
    head_jacobian = _compute_head_jacobian(engine, trace) * deviation[..., None, None]
    shapes = {layer: select_state_tokens(engine, trace, layer).shape[1:] for layer in layers}
    groups = stages.group_steps(horizon)
    allocate = deviation.new_empty if len(groups) == 1 else deviation.new_zeros
    jacobians = {layer: allocate(len(deviation), horizon, *shape) for layer, shape in shapes.items()}
    for steps, tokens in groups:
        cotangents = head_jacobian[:, tokens, steps].contiguous()
        hidden, cache, pullbacks = (
            trace.hidden[engine.layers[first_index]][:, : tokens.stop],
            dict(trace.cache),
            [],
        )
        for index in range(first_index + 1, last_index + 1):
            hidden, (pullback,) = stages.linearize_block(
                index,
                hidden,
                horizon,
                cache,
                output_count=cotangents.shape[1] if index == last_index else 0,
                gradient_count=shapes[engine.layers[first_index]][0] if index == first_index + 1 else 0,
            )
            pullbacks.append(pullback)
        for layer in reversed(engine.layers[first_index:]):
            if layer in jacobians:
                destination = jacobians[layer][:, steps, : tokens.stop].transpose(1, 2)
                token_count = min(destination.shape[1], cotangents.shape[1])
                destination[:, -token_count:] = cotangents[:, -token_count:]
            if pullbacks:
                cotangents = pullbacks.pop()(cotangents)
    return {layer: jacobian.flatten(2) for layer, jacobian in jacobians.items()}


def _compute_head_jacobian(engine: StageEngine, trace: Trace) -> Tensor:
    """Return the (series, token, horizon, width) derivative of the forecast by the last layer's state."""
    hidden = select_state_tokens(engine, trace, engine.layers[-1])
    if (jacobian := engine.stages.get_head_jacobian(trace.horizon, trace.cache)) is not None:
        return jacobian
    leaf = hidden.detach().requires_grad_()
    forecast = engine.stages.run_head(leaf, trace.horizon, trace.cache)
    cotangents = torch.eye(trace.horizon, device=hidden.device)[:, None].expand(-1, len(hidden), -1)
    return sweep_autograd(forecast, [leaf], cotangents)[0].movedim(0, 2)
