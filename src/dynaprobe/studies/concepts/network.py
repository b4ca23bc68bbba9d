"""The concept network. Its decoder receives only the activations, the residual channel and the hour of day.

The attribute names of the modules are the tensor names in model files.
"""

from collections.abc import Collection, Mapping
from math import gcd
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from dynaprobe.studies.concepts.design import ConceptDesign
from dynaprobe.studies.concepts.layers import (
    AttentionPool,
    GroupedLinear,
    Linear,
    ModernTcnEncoder,
    apply_linear,
)
from dynaprobe.studies.concepts.scaling import NetworkInputs

PATCH_STEPS = 4
EMBEDDING_WIDTH = 16
RESIDUAL_WIDTH = 16
POSITION_WIDTH = 16
HOUR_WIDTH = 8
PROJECTION_WIDTH = 64
GRU_WIDTH = 32
# The decay curves fall to 1/e after 3, 6, 12 and 24 steps.
DECAY_CURVE_COUNT, MIN_DECAY_STEPS = 4, 3

type ScopeTensors = dict[str, Tensor]  # each of shape (window, span, concept)


class NetworkSizes(NamedTuple):
    """`features` has the input widths of the two encoders, and `concepts` the size of each bottleneck."""

    lookback: int
    horizon: int
    sub_windows: int
    features: tuple[int, int]
    concepts: dict[str, int]
    future_known: bool


class ConceptReadout(nn.Module):
    """A linear layer on [concept embeddings, other inputs], where each embedding is p·active + (1 − p)·inactive.

    That is linear in p, so the weights meet the embeddings once per batch, and not once per sub-window.
    """

    def __init__(self, concept_count: int, extra_width: int, output_width: int) -> None:
        super().__init__()
        full_layer = nn.Linear(concept_count * EMBEDDING_WIDTH + extra_width, output_width)
        concept_weight, extra_weight = full_layer.weight.detach().split(
            [concept_count * EMBEDDING_WIDTH, extra_width], 1
        )
        self.weight = nn.Parameter(
            concept_weight.T.reshape(concept_count, EMBEDDING_WIDTH, output_width).contiguous()
        )
        self.other, self.bias = nn.Parameter(extra_weight.contiguous()), full_layer.bias

    def forward(self, states: Tensor, embeddings: Tensor, *extra_inputs: Tensor) -> Tensor:
        """`states` is (..., concept × 2), and `embeddings` (concept, 2, embedding)."""
        weight = torch.cat([(embeddings @ self.weight).flatten(0, 1).T, self.other], 1)
        return apply_linear(torch.cat([states, *extra_inputs], -1), weight, self.bias)


class SubDecoder(nn.Module):
    def __init__(self, concept_count: int, extra_width: int, steps: int, design: ConceptDesign) -> None:
        super().__init__()
        width = design.decoder_width
        self.first = ConceptReadout(concept_count, extra_width, width)
        self.rest = nn.Sequential(
            *(nn.ReLU(), nn.Dropout(design.inner_dropout), Linear(width, width)),
            *(nn.ReLU(), nn.Dropout(design.dropout), Linear(width, steps)),
        )

    def forward(self, states: Tensor, embeddings: Tensor, *extra_inputs: Tensor) -> Tensor:
        return self.rest(self.first(states, embeddings, *extra_inputs))


class ConceptNetwork(nn.Module):
    def __init__(self, sizes: NetworkSizes, design: ConceptDesign) -> None:
        super().__init__()
        self.sizes, self.design = sizes, design
        sub_windows, width, concept_count = sizes.sub_windows, design.encoding, sum(sizes.concepts.values())
        self.steps = sizes.horizon // sub_windows
        self.past = ModernTcnEncoder(sizes.features[0], sizes.lookback, PATCH_STEPS, design)
        self.ahead = None
        if sizes.future_known:
            # No token may straddle two sub-windows.
            self.ahead = ModernTcnEncoder(
                sizes.features[1], sizes.horizon, gcd(PATCH_STEPS, self.steps), design
            )
        self.pools = nn.ModuleDict(
            {scope: AttentionPool(width) for scope in ("lookback", "subwindow", "global")}
        )
        self.last = Linear(width, width) if design.joint else None
        self.heads = nn.ModuleDict(
            {
                scope: GroupedLinear(
                    sub_windows if scope == "subwindow" and design.own_heads else 1, width, count
                )
                for scope, count in sizes.concepts.items()
            }
        )
        self.embeddings = nn.Parameter(
            design.embedding_scale * torch.randn(concept_count, 2, EMBEDDING_WIDTH)
        )
        self.bypass_past, self.bypass_ahead = Linear(width, RESIDUAL_WIDTH), Linear(width, RESIDUAL_WIDTH)
        self.projection = (
            ConceptReadout(sizes.concepts["subwindow"], 0, PROJECTION_WIDTH)
            if "subwindow" in self.heads
            else None
        )
        self.gru = (
            nn.GRU(PROJECTION_WIDTH, GRU_WIDTH, batch_first=True, bidirectional=True)
            if self.projection
            else None
        )
        self.position, self.hour = (
            nn.Parameter(torch.randn(sub_windows, POSITION_WIDTH)),
            nn.Embedding(24, HOUR_WIDTH),
        )
        extra_width = POSITION_WIDTH + HOUR_WIDTH + RESIDUAL_WIDTH + 2 * GRU_WIDTH * bool(self.gru)
        self.decoders = nn.ModuleList(
            SubDecoder(concept_count, extra_width + 3 * self.steps * (block > 0), self.steps, design)
            for block in range(design.decoder_blocks)
        )
        self.fading = ConceptReadout(concept_count, 0, DECAY_CURVE_COUNT) if design.fading else None

    def encode(self, inputs: NetworkInputs) -> tuple[ScopeTensors, Tensor]:
        """Return the concepts' logits, and the residual channel of shape (window, sub-window, width)."""
        past = self.past(inputs.past)
        history = self.pools["lookback"](past)[:, None]
        if self.last:
            history = history + self.last(past[:, -1:])
        contexts = {"lookback": history}
        residual = self.bypass_past(history).expand(-1, self.sizes.sub_windows, -1)
        if self.ahead:
            future = self.ahead(inputs.future_covariates)
            contexts["subwindow"] = self.pools["subwindow"](future.unflatten(1, (self.sizes.sub_windows, -1)))
            contexts["global"] = self.pools["global"](future)[:, None]
            residual = residual + self.bypass_ahead(contexts["subwindow"])
        logits = {
            scope: head(contexts[scope].transpose(0, 1)).transpose(0, 1)
            if scope == "subwindow" and self.design.own_heads
            else head(contexts[scope])
            for scope, head in self.heads.items()
        }
        return logits, residual * self.design.residual

    def decode(
        self,
        activations: Mapping[str, Tensor],
        residual: Tensor,
        hours: Tensor,
        blocked: Collection[str] = (),
    ) -> Tensor:
        """Return the output, of shape (window, horizon). A `blocked` bottleneck outputs zero embeddings."""
        window_count, sub_windows = residual.shape[:2]
        if self.design.log_odds:
            activations = {scope: 0.5 + (0.001 + 0.998 * p).logit() / 4 for scope, p in activations.items()}
        states = {
            scope: torch.stack([activations[scope], 1 - activations[scope]], -1).flatten(2)
            * (scope not in blocked)
            for scope in self.heads
        }
        extra_inputs = [
            self.position.expand(window_count, -1, -1),
            self.hour(hours[:, :: self.steps]),
            residual,
        ]
        if self.gru and self.projection:
            scope_embeddings = dict(
                zip(self.heads, self.embeddings.split(list(self.sizes.concepts.values())), strict=True)
            )
            extra_inputs.append(
                self.gru(self.projection(states["subwindow"], scope_embeddings["subwindow"]))[0]
            )
        joined = torch.cat([state.expand(-1, sub_windows, -1) for state in states.values()], -1)
        forecast = self.decoders[0](joined, self.embeddings, *extra_inputs)
        for decoder in self.decoders[1:]:
            padded = pad(forecast, (0, 0, 1, 1))
            forecast = forecast + decoder(
                joined, self.embeddings, *extra_inputs, padded[:, :-2], forecast, padded[:, 2:]
            )
        if self.fading:
            leads = torch.arange(self.sizes.horizon, device=hours.device).view(sub_windows, -1, 1)
            curves = torch.exp(
                -leads / MIN_DECAY_STEPS / torch.arange(DECAY_CURVE_COUNT, device=hours.device).exp2()
            )
            forecast = forecast + (self.fading(joined, self.embeddings)[:, :, None] * curves).sum(-1)
        return forecast.flatten(1)
