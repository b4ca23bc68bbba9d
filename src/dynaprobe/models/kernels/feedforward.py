"""Feed-forward layers whose activation derivatives are computed once per sweep, not once per cotangent."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from dynaprobe.models.kernels.linear import PackedLinear, pack_linear, select_linear_outputs
from dynaprobe.models.kernels.pullbacks import Kernel
from dynaprobe.models.network import Linearization, UpstreamModule

# Below these fractions of active units, gathering their weights is faster than a dense product.
MAX_SPARSE_FORWARD_DENSITY = 0.12
MAX_SPARSE_BACKWARD_DENSITY = 0.25
# The sparse product reads the weights in blocks of this many output features, so that a block stays in the cache.
SPARSE_BLOCK_WIDTH = 64
# glibc returns a larger block to the system when it is freed, so each use of it would cost page faults.
MAX_CPU_HIDDEN_VALUES = 1 << 22
# The constants of SELU.
SELU_ALPHA, SELU_SCALE = 1.6732632423543772, 1.0507009873554805


class SparseRelu(Kernel):
    """x ↦ down(relu(up(x))). On a CPU, `down` reads only each token's active units."""

    def __init__(self, up: PackedLinear, down: PackedLinear) -> None:
        super().__init__()
        self.up, self.down = up, down

    @cached_property
    def down_weight_by_unit(self) -> Tensor:
        return self.down.weight.T.contiguous()

    @cached_property
    def down_weight_blocks(self) -> list[Tensor]:
        return [block.contiguous() for block in self.down.weight.T.split(SPARSE_BLOCK_WIDTH, 1)]

    def linearize(self, x: Tensor) -> Linearization:
        preactivations = self.up.product(x)
        density = 1.0
        if preactivations.device.type == "cpu":
            # `np.flatnonzero` is several times faster than `torch.nonzero`.
            values, width = preactivations.numpy().ravel(), preactivations.shape[-1]
            flat_indices = np.flatnonzero(values > 0)
            density = len(flat_indices) / len(values)
        if density < MAX_SPARSE_BACKWARD_DENSITY:
            active_units = torch.from_numpy(flat_indices - flat_indices // width * width)
            offsets = torch.from_numpy(np.searchsorted(flat_indices, np.arange(0, len(values) + 1, width)))

        def pull_back(cotangents: Tensor) -> Tensor:
            if density < MAX_SPARSE_BACKWARD_DENSITY:
                units_by_token = active_units.split(offsets.diff().tolist())
                gradient = self._pull_back_sparse(cotangents.flatten(0, -3), units_by_token)
                return gradient.view(*cotangents.shape[:-1], -1)
            return self.up.transposed_product(
                self.down.transposed_product(cotangents).mul_(preactivations.unsqueeze(-2) > 0)
            )

        if density >= MAX_SPARSE_FORWARD_DENSITY:
            return self.down.product(preactivations.relu_()), [pull_back]
        active_values = torch.from_numpy(values.take(flat_indices))
        blocks = [
            nn.functional.embedding_bag(
                active_units, block, offsets[:-1], mode="sum", per_sample_weights=active_values
            )
            for block in self.down_weight_blocks
        ]
        y, bias = torch.cat(blocks, 1).view(*x.shape[:-1], -1), self.down.product.bias
        return y if bias is None else y.add_(bias), [pull_back]

    def _pull_back_sparse(self, cotangents: Tensor, units_by_token: Sequence[Tensor]) -> Tensor:
        down, up = self.down_weight_by_unit, self.up.weight
        gradient = cotangents.new_empty(*cotangents.shape[:2], up.shape[1])
        for source, target, units in zip(cotangents.mT, gradient, units_by_token, strict=True):
            torch.mm(torch.mm(down.index_select(0, units), source).T, up.index_select(0, units), out=target)
        return gradient


class Activation(Kernel):
    """An elementwise `function`. `backward(cotangent, x)` is its pullback, as the operators of aten define it."""

    def __init__(
        self, function: Callable[[Tensor], Tensor], backward: Callable[[Tensor, Tensor], Tensor]
    ) -> None:
        super().__init__()
        self.function, self.backward = function, backward

    def compute_derivative(self, x: Tensor) -> Tensor:
        """Return the derivative at each element of `x`, with an axis that broadcasts over cotangents."""
        return self.backward(torch.ones_like(x), x).unsqueeze(-2)

    def linearize(self, x: Tensor) -> Linearization:
        return self.function(x), [lambda cotangents: cotangents * self.compute_derivative(x)]


def build_gelu(approximate: str = "none") -> Activation:
    """Return the kernel that replaces `nn.GELU(approximate)`."""
    functions = nn.functional.gelu, torch.ops.aten.gelu_backward.default
    return Activation(*(partial(function, approximate=approximate) for function in functions))


def build_silu() -> Activation:
    """Return the kernel that replaces `nn.SiLU`."""
    return Activation(nn.functional.silu, torch.ops.aten.silu_backward.default)


def build_selu() -> Activation:
    """Return the kernel that replaces `nn.SELU`."""
    backward = torch.ops.aten.elu_backward.default
    return Activation(
        nn.functional.selu, lambda cotangent, x: backward(cotangent, SELU_ALPHA, SELU_SCALE, 1, False, x)
    )


class Mlp(Kernel):
    """x ↦ down(activation(up(x)))."""

    def __init__(self, up: Kernel, activation: Activation, down: Kernel) -> None:
        super().__init__()
        self.up, self.activation, self.down = up, activation, down

    def linearize(self, x: Tensor) -> Linearization:
        preactivations, (pull_back_up,) = self.up.linearize(x)
        y, (pull_back_down,) = self.down.linearize(self.activation.function(preactivations))

        def pull_back(cotangents: Tensor) -> Tensor:
            derivative = self.activation.compute_derivative(preactivations)
            part_count = 1
            if x.is_cpu and isinstance(self.up, PackedLinear):
                part_count = -(-derivative.numel() * cotangents.shape[-2] // MAX_CPU_HIDDEN_VALUES)
            gradients = [
                pull_back_up(pull_back_down(part).mul_(part_derivative))
                for part, part_derivative in zip(
                    cotangents.chunk(part_count, -3), derivative.chunk(part_count, -3), strict=True
                )
            ]
            return torch.cat(gradients, -3) if len(gradients) > 1 else gradients[0]

        return y, [pull_back]


class ResidualBlock(Kernel):
    """Replaces the input or output block of Chronos or TimesFM, x ↦ mlp(x) + linear(x).

    Args:
        block: The upstream block.
        build_mlp: Returns the kernel of the MLP, given its two linear layers.
        indices: The output features to compute.
    """

    def __init__(
        self,
        block: UpstreamModule,
        build_mlp: Callable[[PackedLinear, PackedLinear], Kernel],
        indices: Tensor | slice = slice(None),
    ) -> None:
        super().__init__()
        self.mlp = build_mlp(
            pack_linear(block.hidden_layer), select_linear_outputs(block.output_layer, indices)
        )
        self.linear = select_linear_outputs(block.residual_layer, indices)

    def linearize(self, x: Tensor) -> Linearization:
        y, (pull_back_mlp,) = self.mlp.linearize(x)

        def pull_back(cotangents: Tensor) -> Tensor:
            return self.linear.transposed_product.accumulate(cotangents, pull_back_mlp(cotangents))

        return self.linear.product.accumulate(x, y), [pull_back]


class SigmoidGate(Kernel):
    """x ↦ x · sigmoid(linear(x))."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = pack_linear(linear)

    def linearize(self, x: Tensor) -> Linearization:
        gate = self.linear.product(x).sigmoid_()
        y = x * gate

        def pull_back(cotangents: Tensor) -> Tensor:
            logit_gradient = cotangents * (y * (1 - gate)).unsqueeze(-2)
            return self.linear.transposed_product.accumulate(logit_gradient, cotangents * gate.unsqueeze(-2))

        return y, [pull_back]
