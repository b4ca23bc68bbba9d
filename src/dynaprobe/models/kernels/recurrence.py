"""A diagonal state-space layer, as a recurrence that can resume from a state."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import isqrt

import torch
from torch import Tensor

from dynaprobe.models.kernels.linear import PackedLinear
from dynaprobe.models.kernels.pullbacks import Kernel
from dynaprobe.models.network import Linearization, Pullback


def view_pairs_as_complex(x: Tensor) -> Tensor:
    """Return a complex view of `x`, whose last axis alternates real and imaginary parts."""
    return torch.view_as_complex(x.unflatten(-1, (-1, 2)))


def scan_states(states: Tensor, decay: Tensor) -> None:
    """Turn (series, step, state) inputs into the states sₜ = decay · sₜ₋₁ + inputₜ, in place.

    Chunks of about √steps are scanned side by side and then joined, so the number of operations grows as √steps.
    """
    step_count = states.shape[1]
    chunk_length = isqrt(step_count)
    for offset in range(1, chunk_length):
        targets = states[:, offset::chunk_length]
        targets.addcmul_(states[:, offset - 1 :: chunk_length][:, : targets.shape[1]], decay)
    powers = decay.expand(chunk_length, -1).cumprod(0)
    for start in range(chunk_length, step_count, chunk_length):
        chunk = states[:, start : start + chunk_length]
        chunk.addcmul_(states[:, start - 1 : start], powers[: chunk.shape[1]])


class StateSpace(Kernel):
    """x ↦ gate(Re(C·s)) + feedthrough · x, where sₜ = decay · sₜ₋₁ + B·xₜ.

    Args:
        decay: Complex, of shape (state,).
        input_weight: B, complex, of shape (state, width).
        output_weight: C, complex, of shape (width, state).
        feedthrough: Shape (width,).
        gate: A kernel that acts on each token, or None for the identity.
    """

    def __init__(
        self,
        decay: Tensor,
        input_weight: Tensor,
        output_weight: Tensor,
        feedthrough: Tensor,
        gate: Kernel | None,
    ) -> None:
        super().__init__()
        self.decay, self.feedthrough, self.gate = decay, feedthrough.detach(), gate
        self.input_projection = PackedLinear(torch.view_as_real(input_weight).mT.flatten(0, 1))
        self.output_projection = PackedLinear(
            torch.stack([output_weight.real, -output_weight.imag], 2).flatten(1)
        )

    def linearize(
        self,
        x: Tensor,
        initial_state: Tensor | None = None,
        output_count: int = 0,
        store_states: Callable[[Tensor], None] | None = None,
    ) -> Linearization:
        """Return the output and its pullback.

        Args:
            x: Shape (series, step, width).
            initial_state: The complex (series, state) state before the first step. The default is 0.
            output_count: Compute the output for this many final steps only. 0 selects all steps.
            store_states: Called with the complex (series, step, state) states.
        """
        state_pairs = self.input_projection.product(x)
        states = view_pairs_as_complex(state_pairs)
        if initial_state is not None:
            states[:, 0].addcmul_(initial_state, self.decay)
        scan_states(states, self.decay)
        if store_states is not None:
            store_states(states)
        y = self.output_projection.product(state_pairs[:, -output_count:].contiguous())
        gate_pullbacks: Sequence[Pullback] = []
        if self.gate is not None:
            y, gate_pullbacks = self.gate.linearize(y)

        def pull_back(cotangents: Tensor) -> Tensor:
            read_gradient = self.output_projection.transposed_product(
                gate_pullbacks[0](cotangents) if gate_pullbacks else cotangents
            )
            unread_count = x.shape[1] - cotangents.shape[1]
            state_gradient = read_gradient
            if unread_count:
                state_gradient = torch.nn.functional.pad(read_gradient, (0, 0, 0, 0, unread_count, 0))
            decay, steps = self.decay.conj().resolve_conj(), view_pairs_as_complex(state_gradient).unbind(1)
            for later, earlier in pairwise(reversed(steps)):
                earlier.addcmul_(later, decay)
            gradient = self.input_projection.transposed_product(state_gradient)
            gradient[:, unread_count:].addcmul_(cotangents, self.feedthrough)
            return gradient

        return torch.addcmul(y, x[:, -output_count:], self.feedthrough), [pull_back]
