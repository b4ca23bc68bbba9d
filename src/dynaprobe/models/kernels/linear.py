"""Matrix products that run through the faster of MKL and oneDNN."""

from functools import cached_property

import torch
from torch import Tensor, nn

from dynaprobe.models.kernels.pullbacks import Kernel
from dynaprobe.models.network import Linearization

TYPICAL_ROW_COUNT = 512
# A product with fewer multiplications takes less time than the overhead of a oneDNN call.
MIN_PACKED_MULTIPLICATIONS = 1 << 20
# Without AVX-512, MKL is up to 20% faster than oneDNN from this many rows on.
MIN_MKL_ROW_COUNT = 64
# MKL writes a bias in a separate pass, which costs more than that gain if the weights are narrower than this.
MIN_MKL_BIASED_WIDTH = 256


class MatrixProduct:
    """x ↦ x·Wᵀ + b. oneDNN uses AVX-512 on all processors that have it; MKL, torch's default, only on Intel's."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self.weight, self.bias = weight, bias
        capability = torch.backends.cpu.get_cpu_capability()
        self.supports_packing = (
            weight.device.type == "cpu"
            and weight.dtype == torch.float32
            and torch.backends.mkldnn.is_available()
            and capability.startswith("AVX")
        )
        self.suits_mkl = capability == "AVX2" and (bias is None or min(weight.shape) >= MIN_MKL_BIASED_WIDTH)

    @cached_property
    def packed_weight(self) -> Tensor:
        return torch.ops.mkldnn._reorder_linear_weight(self.weight.contiguous(), TYPICAL_ROW_COUNT)

    def __call__(self, x: Tensor) -> Tensor:
        if self._prefers_packing(x):
            return torch.ops.mkldnn._linear_pointwise.default(
                x, self.packed_weight, self.bias, "none", [], ""
            )
        # A strided input would be multiplied as many small matrices.
        return nn.functional.linear(x.contiguous(), self.weight, self.bias)

    def accumulate(self, x: Tensor, output: Tensor) -> Tensor:
        """Add the product of `x` to `output` in place, and return `output`."""
        if self._prefers_packing(x) or self.bias is not None or not output.is_contiguous():
            return output.add_(self(x))
        output.view(-1, output.shape[-1]).addmm_(x.reshape(-1, x.shape[-1]), self.weight.T)
        return output

    def _prefers_packing(self, x: Tensor) -> bool:
        return (
            self.supports_packing
            and not (self.suits_mkl and x.numel() >= MIN_MKL_ROW_COUNT * x.shape[-1])
            and x.numel() * self.weight.shape[0] >= MIN_PACKED_MULTIPLICATIONS
        )


class PackedLinear(Kernel):
    """Replaces `nn.Linear`. The weights of the forward and the backward product are packed on first use."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.weight = weight.detach()
        self.product = MatrixProduct(self.weight, None if bias is None else bias.detach())
        self.transposed_product = MatrixProduct(self.weight.T)

    def linearize(self, x: Tensor) -> Linearization:
        return self.product(x), [self.transposed_product]


def pack_linear(linear: nn.Linear) -> PackedLinear:
    """Return the `PackedLinear` that shares the weights of `linear`."""
    return PackedLinear(linear.weight, linear.bias)


def select_linear_outputs(linear: nn.Linear, indices: Tensor | slice) -> PackedLinear:
    """Return the kernel that computes only the output features `indices` of `linear`."""
    return PackedLinear(*(parameter[indices].contiguous() for parameter in linear.parameters()))
