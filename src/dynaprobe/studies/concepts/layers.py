"""The network's layers: a ModernTCN encoder, attention pooling, and a linear layer that uses oneDNN."""

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction, FunctionCtx
from torch.nn.functional import gelu, pad

from dynaprobe.models.kernels.linear import MIN_PACKED_MULTIPLICATIONS
from dynaprobe.studies.concepts.design import ConceptDesign

ATTENTION_WIDTH = 32
ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def _multiply_onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _multiply_onednn(x, weight, bias)

    @staticmethod
    def backward(ctx: BackwardCFunction, gradient: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:  # type: ignore[override]
        x, weight = ctx.saved_tensors  # type: ignore[misc]  # torch annotates a 1-tuple
        rows = gradient.reshape(-1, len(weight))
        input_gradient = _multiply_onednn(gradient, weight.T) if ctx.needs_input_grad[0] else None
        return input_gradient, _multiply_onednn(rows.T, x.reshape(len(rows), -1).T), rows.sum(0)


class _ContiguousGradient(torch.autograd.Function):
    """The identity. Given a permuted gradient, a batched product would copy and multiply each matrix separately."""

    @staticmethod
    def forward(ctx: FunctionCtx, x: Tensor) -> Tensor:
        return x.view_as(x)

    @staticmethod
    def backward(ctx: BackwardCFunction, gradient: Tensor) -> Tensor:  # type: ignore[override]
        return gradient.contiguous()


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Apply a linear map. oneDNN uses AVX-512 on all CPUs that have it, and torch's default MKL only on Intel's."""
    if (
        ONEDNN
        and x.is_cpu
        and x.dtype == torch.float32
        and x.numel() * len(weight) >= 4 * MIN_PACKED_MULTIPLICATIONS
    ):
        return _OneDnnLinear.apply(x, weight, bias)
    return nn.functional.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return apply_linear(x, self.weight, self.bias)


class GroupedLinear(nn.Module):
    """A separate linear map for each group: (group, row, width) → (group, row, outputs)."""

    def __init__(self, groups: int, width: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(groups, outputs, width).uniform_(-1, 1) / width**0.5)
        self.bias = nn.Parameter(torch.zeros(groups, 1, outputs))

    def forward(self, x: Tensor) -> Tensor:
        if len(self.weight) == 1:
            return apply_linear(x, self.weight[0], self.bias[0, 0])
        return _ContiguousGradient.apply(torch.baddbmm(self.bias, x, self.weight.mT))


def _build_mixer(groups: int, width: int, dropout: float) -> nn.Module:
    return nn.Sequential(
        GroupedLinear(groups, width, 2 * width),
        nn.GELU(),
        GroupedLinear(groups, 2 * width, width),
        nn.Dropout(dropout),
    )


class ModernTcnBlock(nn.Module):
    """Mixes time within each feature, features within each variable, and variables within each feature."""

    def __init__(self, variables: int, tokens: int, design: ConceptDesign) -> None:
        super().__init__()
        width, half_width = design.width, min(design.kernel // 2, tokens - 1)
        # Kernel taps that would only multiply padding are omitted.
        self.time = nn.Conv2d(
            variables * width,
            variables * width,
            (1, 2 * half_width + 1),
            padding=(0, half_width),
            groups=variables * width,
        )
        self.norm = nn.LayerNorm(width)
        self.features = _build_mixer(variables, width, design.encoder_dropout)
        self.variables = _build_mixer(width, variables, design.encoder_dropout) if variables > 1 else None

    def forward(self, x: Tensor) -> Tensor:
        """(window, token, variable, width), in and out."""
        mixed = self.features(
            self.norm(self.convolve(x.flatten(2)).reshape(-1, *x.shape[2:])).transpose(0, 1)
        )
        if self.variables is None:
            return x + mixed.view(x.shape)
        return x + self.variables(mixed.permute(2, 1, 0).contiguous()).permute(1, 2, 0).reshape(x.shape)

    def convolve(self, x: Tensor) -> Tensor:
        """Convolve (window, token, feature) along the tokens. A full-length kernel is faster as a Toeplitz matrix."""
        tokens, kernel = x.shape[1], self.time.weight.flatten(1)
        if kernel.shape[1] < 2 * tokens - 1:
            return self.time(x[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1)[:, 0]
        matrices = kernel.unfold(1, tokens, 1).flip(1).contiguous()
        product = torch.baddbmm(
            self.time.get_parameter("bias")[:, None, None], matrices, x.permute(2, 1, 0).contiguous()
        )
        return _ContiguousGradient.apply(product).permute(2, 1, 0)


class ModernTcnEncoder(nn.Module):
    """(window, step, feature) → (window, token, encoding), with one token for each `patch` of steps."""

    def __init__(self, features: int, steps: int, patch: int, design: ConceptDesign) -> None:
        super().__init__()
        self.patch, self.variables, self.tokens = patch, 1 if design.joint else features, -(-steps // patch)
        self.embed = Linear(patch * features // self.variables, design.width)
        self.blocks = nn.Sequential(
            *(ModernTcnBlock(self.variables, self.tokens, design) for _ in range(design.encoder_blocks))
        )
        self.project = Linear(self.variables * design.width, design.encoding)

    def forward(self, x: Tensor) -> Tensor:
        patches = pad(x, (0, 0, -x.shape[1] % self.patch, 0)).unflatten(1, (-1, self.patch))
        patches = patches.flatten(2)[:, :, None] if self.variables == 1 else patches.mT.contiguous()
        return gelu(self.project(self.blocks(self.embed(patches)).flatten(2)))


class AttentionPool(nn.Module):
    """Additive attention over the second-to-last axis."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.score = nn.Sequential(Linear(width, ATTENTION_WIDTH), nn.Tanh(), Linear(ATTENTION_WIDTH, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x[..., 0, :] if x.shape[-2] == 1 else (self.score(x).softmax(-2) * x).sum(-2)
