"""Normalization layers whose backward pass reads the cotangents three times, where autograd's takes about ten."""

import torch
from torch import Tensor, nn

from dynaprobe.models.kernels.pullbacks import Kernel
from dynaprobe.models.network import Linearization


def pull_back_norm(
    cotangents: Tensor, gain: Tensor, rows: Tensor, columns: Tensor, addend: Tensor | None
) -> Tensor:
    """Return `cotangents @ (diag(gain) + rows.mT @ columns) + addend`, with one such matrix for each token.

    Args:
        cotangents: Shape (..., token, cotangent, width). It is overwritten if `addend` is given.
        gain: Shape (..., token, width).
        rows: Shape (..., token, rank, width).
        columns: Shape (..., token, rank, width).
        addend: The gradient of a skip connection, in the shape of `cotangents`.
    """
    projections = torch.bmm(rows.flatten(0, -3), cotangents.flatten(0, -3).mT)
    if addend is None:
        gradient = (cotangents * gain.unsqueeze(-2)).contiguous()
    else:
        gradient = torch.addcmul(addend, cotangents, gain.unsqueeze(-2), out=cotangents).contiguous()
    gradient.flatten(0, -3).baddbmm_(projections.mT, columns.flatten(0, -3))
    return gradient


def select_final_tokens(cotangents: Tensor, *tensors: Tensor) -> list[Tensor]:
    """Return as many final tokens of each (..., token, width) tensor as `cotangents` has."""
    return [tensor[..., -cotangents.shape[-3] :, :] for tensor in tensors]


class RmsNorm(Kernel):
    """Root-mean-square normalization over the last axis."""

    def __init__(self, weight: Tensor, epsilon: float) -> None:
        super().__init__()
        self.weight, self.epsilon = weight.detach(), epsilon

    def linearize(self, x: Tensor) -> Linearization:
        width = x.shape[-1]
        mean_square = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(width)
        inverse_rms = mean_square.add_(self.epsilon).rsqrt_()
        y = (x * inverse_rms).mul_(self.weight)

        def pull_back(cotangents: Tensor, addend: Tensor | None = None) -> Tensor:
            inputs, outputs, scales = select_final_tokens(cotangents, x, y, inverse_rms)
            columns = (inputs * (scales.square() / -width)).unsqueeze(-2)
            return pull_back_norm(cotangents, scales * self.weight, outputs.unsqueeze(-2), columns, addend)

        return y, [pull_back]


class LayerNorm(Kernel):
    """Replaces `nn.LayerNorm`."""

    def __init__(self, norm: nn.LayerNorm) -> None:
        super().__init__()
        self.norm = norm

    def linearize(self, x: Tensor) -> Linearization:
        norm = self.norm
        y, mean, inverse_std = torch.native_layer_norm(
            x, norm.normalized_shape, norm.weight, norm.bias, norm.eps
        )

        def pull_back(cotangents: Tensor, addend: Tensor | None = None) -> Tensor:
            inputs, means, inverse_stds = select_final_tokens(cotangents, x, mean, inverse_std)
            standardized, gain = (inputs - means).mul_(inverse_stds), inverse_stds * norm.weight
            columns = torch.stack([torch.ones_like(standardized), standardized], -2)
            rows = columns * (gain / -len(norm.weight)).unsqueeze(-2)
            return pull_back_norm(cotangents, gain, rows, columns, addend)

        return y, [pull_back]


class Residual(Kernel):
    """x ↦ x + inner(norm(x)). The backward pass adds the skip connection inside the norm's pullback."""

    def __init__(self, norm: RmsNorm | LayerNorm, inner: Kernel) -> None:
        super().__init__()
        self.norm, self.inner = norm, inner

    def linearize(self, x: Tensor, *other_inputs: Tensor, **options: object) -> Linearization:
        normalized, (pull_back_normalized,) = self.norm.linearize(x)
        update, (pull_back_inner, *other_pullbacks) = self.inner.linearize(
            normalized, *other_inputs, **options
        )

        def pull_back(cotangents: Tensor) -> Tensor:
            # Both the output of `inner` and the result of its pullback may cover the final tokens only.
            gradient = pull_back_inner(cotangents)
            skipped = cotangents[..., -gradient.shape[-3] :, :, :]
            if skipped.shape == gradient.shape:
                return pull_back_normalized(gradient, addend=skipped)
            gradient = pull_back_normalized(gradient)
            gradient[..., -skipped.shape[-3] :, :, :] += skipped
            return gradient

        return x[..., -update.shape[-2] :, :] + update, [pull_back, *other_pullbacks]
