"""The kernels of an MLP mixer, which applies one gated MLP across patches and another across features."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from dynaprobe.models.kernels.feedforward import build_gelu
from dynaprobe.models.kernels.linear import PackedLinear, pack_linear
from dynaprobe.models.kernels.pullbacks import Kernel
from dynaprobe.models.network import Linearization

# On a CPU, cotangents are pulled back in blocks of this size, whose intermediate tensors stay in the cache.
CPU_BLOCK_VALUES = 1 << 17


def iterate_blocks(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """Split `tensors` along their first axis, so that each part of the first has about `CPU_BLOCK_VALUES` values."""
    first = tensors[0]
    row_count = -(-CPU_BLOCK_VALUES // first[0].numel()) if first.is_cpu else len(first)
    return zip(*(tensor.split(row_count) for tensor in tensors), strict=True)


class FeatureMixer(Kernel):
    """x ↦ x + m · softmax(gate(m)), where m = down(gelu(up(norm(x)))) acts on each token.

    The matrices are so narrow that elementwise passes would take as long as the products. The norm's gain, bias and
    centering are therefore folded into `up`, and its scale into the derivative of the activation.
    """

    def __init__(self, norm: nn.LayerNorm, up: nn.Linear, down: nn.Linear, gate: nn.Linear) -> None:
        super().__init__()
        weight, self.up_bias = up.weight * norm.weight, (up.weight @ norm.bias + up.bias).detach()
        self.up = PackedLinear(weight - weight.mean(1, keepdim=True), self.up_bias)
        self.down, self.gate = pack_linear(down), pack_linear(gate)
        self.epsilon, self.activation = norm.eps, build_gelu()

    def linearize(self, x: Tensor) -> Linearization:
        width = x.shape[-1]
        standardized, _, inverse_std = torch.native_layer_norm(x, (width,), None, None, self.epsilon)
        preactivations = self.up.product(standardized)
        mixed = self.down.product(self.activation.function(preactivations))
        weights = self.gate.product(mixed).softmax(-1)

        def pull_back(cotangents: Tensor) -> Tensor:
            derivative = self.activation.compute_derivative(preactivations)[..., 0, :].mul_(inverse_std)
            factors = (
                weights,
                mixed * weights,
                derivative,
                (self.up_bias - preactivations) / width,
                standardized,
            )
            gradient = torch.empty_like(cotangents)
            tensors = [gradient.flatten(0, -3), cotangents.flatten(0, -3)]
            tensors += [factor.reshape(-1, 1, factor.shape[-1]) for factor in factors]
            for block in iterate_blocks(*tensors):
                self._pull_back_block(*block)
            return gradient

        return torch.addcmul(x, mixed, weights), [pull_back]

    def _pull_back_block(
        self,
        gradient: Tensor,
        cotangents: Tensor,
        weights: Tensor,
        update: Tensor,
        derivative: Tensor,
        norm_row: Tensor,
        standardized: Tensor,
    ) -> None:
        """Write the pullback of (token, cotangent, width) `cotangents` to `gradient`. The rest are (token, 1, ...)."""
        logit_gradient = pull_back_gate_logits(cotangents, update, weights, -1)
        mixed_gradient = self.gate.transposed_product.accumulate(logit_gradient, cotangents * weights)
        hidden_gradient = self.down.transposed_product(mixed_gradient).mul_(derivative)
        # The derivative of the norm's scale is a term of rank one for each token.
        torch.baddbmm(cotangents, torch.bmm(norm_row, hidden_gradient.mT).mT, standardized, out=gradient)
        self.up.transposed_product.accumulate(hidden_gradient, gradient)


def pull_back_gate_logits(cotangents: Tensor, output: Tensor, weights: Tensor, axis: int) -> Tensor:
    """Return the gradient of the logits of `output` = x · `weights`, where `weights` is their softmax over `axis`."""
    gradient = cotangents * output
    return gradient.addcmul_(gradient.sum(axis, keepdim=True), weights, value=-1)


class PatchLinear(Kernel):
    """Applies an `nn.Linear` along the patch axis of (series, patch, width), without transposing the input."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.bias = linear.weight.detach(), linear.bias.detach()[:, None]

    def linearize(self, x: Tensor) -> Linearization:
        weight = self.weight.expand(len(x), -1, -1)

        def pull_back(cotangents: Tensor) -> Tensor:
            return torch.bmm(weight.mT, cotangents.flatten(2)).unflatten(2, cotangents.shape[2:])

        return torch.baddbmm(self.bias, weight, x), [pull_back]


class PatchGate(Kernel):
    """x ↦ x · softmax(linear(x)), along the patch axis of (series, patch, width)."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.linear = PatchLinear(linear)

    def linearize(self, x: Tensor) -> Linearization:
        logits, (pull_back_linear,) = self.linear.linearize(x)
        weights = logits.softmax(1)
        y = x * weights

        def pull_back(cotangents: Tensor) -> Tensor:
            logit_gradient = pull_back_gate_logits(cotangents, y[:, :, None], weights[:, :, None], 1)
            return pull_back_linear(logit_gradient).addcmul_(cotangents, weights[:, :, None])

        return y, [pull_back]


class AcrossPatches(Kernel):
    """Wraps a kernel that mixes the patches of (series, patch, width), separately for each feature.

    If there are fewer patches than cotangents, the pullback computes each feature's full Jacobian, with one basis
    cotangent per patch, and applies that Jacobian to all cotangents.
    """

    def __init__(self, inner: Kernel) -> None:
        super().__init__()
        self.inner = inner

    def linearize(self, x: Tensor) -> Linearization:
        y, (pull_back_inner,) = self.inner.linearize(x)

        def pull_back(cotangents: Tensor) -> Tensor:
            series_count, patch_count, cotangent_count, width = cotangents.shape
            if patch_count >= cotangent_count:
                return pull_back_inner(cotangents)
            basis = torch.eye(patch_count, dtype=y.dtype, device=y.device)[..., None].repeat(1, 1, width)
            jacobian = pull_back_inner(basis.expand(series_count, -1, -1, -1))
            gradient = torch.empty_like(cotangents)
            # One pass per patch is faster than a batched product, which would transpose the cotangents twice.
            for output, block, block_jacobian in iterate_blocks(gradient, cotangents, jacobian):
                first_pair, *other_pairs = zip(block.split(1, 1), block_jacobian.split(1, 2), strict=True)
                torch.mul(*first_pair, out=output)
                for patch_cotangents, jacobian_row in other_pairs:
                    output.addcmul_(patch_cotangents, jacobian_row)
            return gradient

        return y, [pull_back]


class Repatching(Kernel):
    """Reshapes (series, patch, width) to the same values in patches of the given `width`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def linearize(self, x: Tensor) -> Linearization:
        series_count, _, input_width = x.shape
        part_width = min(input_width, self.width)

        def pull_back(cotangents: Tensor) -> Tensor:
            # Axes: series, wide patch, part of it in the output, cotangent, part of it in the input, feature.
            count = cotangents.shape[2]
            shape = series_count, -1, input_width // part_width, count, self.width // part_width, part_width
            return cotangents.view(shape).transpose(2, 4).reshape(series_count, -1, count, input_width)

        return x.reshape(series_count, -1, self.width), [pull_back]
