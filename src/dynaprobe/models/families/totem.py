"""TOTEM's tokenizer (Talukder, Yue and Gkioxari, 2024): a convolutional VQ-VAE with one code per four steps."""

import re

import torch
from torch import Tensor, nn

from dynaprobe.core.arrays import Array
from dynaprobe.models.checkpoints import Checkpoint
from dynaprobe.models.network import Network, UpstreamModule
from dynaprobe.models.sites import OutputSite, Site
from dynaprobe.models.tokens import build_spans
from dynaprobe.models.weights import assign_weights, read_weights

STEPS_PER_CODE = 4
# Maps patterns of the upstream `state_dict` keys to the attribute names used here.
UPSTREAM_WEIGHT_NAMES = {
    r"encoder\._conv_1": "down.0",
    r"encoder\._conv_2": "down.2",
    r"encoder\._conv_3": "down.4",
    r"encoder\._pre_vq_conv": "latent.1",
    r"vq\._embedding": "codes.book",
    r"decoder\._conv_1": "widen",
    r"decoder\._conv_trans_1": "up.1",
    r"decoder\._conv_trans_2": "up.3",
    r"_residual_stack\._layers\.(\d+)\._block\.1": r"\1.inner.0",
    r"_residual_stack\._layers\.(\d+)\._block\.3": r"\1.inner.2",
}


class Convolution(nn.Conv1d):
    """`nn.Conv1d` on (series, token, width), the layout in which features are read."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.mT).mT


class Upsampling(nn.ConvTranspose1d):
    """`nn.ConvTranspose1d` on (series, token, width)."""

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        return super().forward(input.mT).mT


class ResidualBlock(nn.Module):
    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.inner = nn.Sequential(
            Convolution(width, inner, 3, padding=1, bias=False),
            nn.ReLU(),
            Convolution(inner, width, 1, bias=False),
        )

    def forward(self, hidden: Tensor) -> Tensor:
        # Upstream applies ReLU in place, so its skip connection is rectified too. Its weights expect that.
        hidden = hidden.relu()
        return hidden + self.inner(hidden)


class Quantizer(nn.Module):
    """Replaces each token by the nearest vector of a codebook."""

    def __init__(self, count: int, width: int) -> None:
        super().__init__()
        self.book = nn.Embedding(count, width)

    def find_nearest(self, latent: Tensor) -> Tensor:
        """Return the index of the nearest codebook vector for each token of `latent`, (..., width)."""
        codebook = self.book.weight.detach()
        return (codebook.square().sum(1) - 2 * latent.detach() @ codebook.T).argmin(-1)

    def forward(self, latent: Tensor) -> Tensor:
        return self.book(self.find_nearest(latent))


class Tokenizer(nn.Module):
    """The VQ-VAE, by default with the sizes of the upstream generalist. It takes standardized (series, time)."""

    def __init__(
        self, width: int = 128, inner: int = 64, depth: int = 2, codes: int = 256, code_width: int = 64
    ) -> None:
        super().__init__()
        self.down = nn.Sequential(
            *(Convolution(1, width // 2, 4, 2, 1), nn.ReLU()),
            *(Convolution(width // 2, width, 4, 2, 1), nn.ReLU()),
            Convolution(width, width, 3, padding=1),
        )
        self.encoder = nn.Sequential(*(ResidualBlock(width, inner) for _ in range(depth)))
        self.latent = nn.Sequential(nn.ReLU(), Convolution(width, code_width, 1))
        self.codes = Quantizer(codes, code_width)
        self.widen = Convolution(code_width, width, 3, padding=1)
        self.decoder = nn.Sequential(*(ResidualBlock(width, inner) for _ in range(depth)))
        self.up = nn.Sequential(
            *(nn.ReLU(), Upsampling(width, width // 2, 4, 2, 1)),
            *(nn.ReLU(), Upsampling(width // 2, 1, 4, 2, 1)),
        )

    def encode(self, windows: Tensor) -> Tensor:
        return self.latent(self.encoder(self.down(windows[..., None])))

    def decode(self, vectors: Tensor) -> Tensor:
        return self.up(self.decoder(self.widen(vectors)))[..., 0]


class Totem(Network):
    """TOTEM's encoder and quantizer."""

    def __init__(self, module: Tokenizer) -> None:
        self.module = module
        self.blocks = {f"encoder.{i}": block for i, block in enumerate(module.encoder)}
        self.blocks |= {"latent": module.latent, "codes": module.codes}

    def predict(self, context: Tensor, horizon: int) -> Tensor:
        self.module.codes(self.module.encode(context))
        return context[:, :0]

    def compute_token_spans(self, layer: str, count: int, context_length: int, horizon: int) -> Array:
        return build_spans(count, STEPS_PER_CODE, count * STEPS_PER_CODE)

    def build_inner_sites(self, block: UpstreamModule) -> dict[str, Site]:
        return {"mixer": OutputSite(block.inner)} if isinstance(block, ResidualBlock) else {}


def load_network(checkpoint: Checkpoint) -> Network:
    """Load a TOTEM checkpoint, whose sizes are inferred from its weights."""
    weights = read_weights(checkpoint.directory)
    for pattern, replacement in UPSTREAM_WEIGHT_NAMES.items():
        weights = {re.sub(pattern, replacement, name): value for name, value in weights.items()}
    sizes: dict[str, int] = {}
    # If these weights are absent, the default sizes apply, and `assign_weights` reports what is missing.
    if (first_weight := weights.get("encoder.0.inner.0.weight")) is not None:
        depth = sum(bool(re.fullmatch(r"encoder\.\d+\.inner\.0\.weight", name)) for name in weights)
        sizes |= {"inner": first_weight.shape[0], "width": first_weight.shape[1], "depth": depth}
    if (codebook := weights.get("codes.book.weight")) is not None:
        sizes |= {"codes": codebook.shape[0], "code_width": codebook.shape[1]}
    with torch.device("meta"):
        module = Tokenizer(**sizes)
    return Totem(assign_weights(module, weights, checkpoint.directory))
