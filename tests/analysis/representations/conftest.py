import numpy as np
import pytest
import torch
from torch import nn

import dynaprobe


class PatchNetwork(nn.Module):
    """A linear network on patches of 8 steps. Its first block is the identity, and it repeats the mean patch."""

    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleDict({name: nn.Linear(8, 8, bias=False) for name in ("first", "second")})
        rotation = torch.linalg.qr(torch.randn(8, 8, generator=torch.Generator().manual_seed(0))).Q
        self.blocks["first"].weight.data, self.blocks["second"].weight.data = torch.eye(8), 3 * rotation
        self.register_buffer("inverse", rotation / 3)

    def forward(self, context, horizon):
        tokens = self.blocks["second"](self.blocks["first"](context.unflatten(1, (-1, 8))))
        return (tokens.mean(1) @ self.inverse).repeat(1, -(-horizon // 8))[:, :horizon]


@pytest.fixture
def linear_model():
    network = PatchNetwork()
    return dynaprobe.torch_model(network, dict(network.blocks), network)


@pytest.fixture
def noise():
    """Independent series, (400, 32), with unequal variances within each patch."""
    return np.random.default_rng(0).normal(size=(400, 32)) * np.tile(np.linspace(0.5, 2, 8), 4)


@pytest.fixture
def mean_patch(noise):
    return noise.reshape(-1, 4, 8).mean(1)


@pytest.fixture
def amplitude_law():
    """A law whose parameter and future are both linear in the mean patch."""
    return dynaprobe.DeterministicLaw(
        code="AM1",
        name="tone of period 8",
        parameters=[dynaprobe.Parameter("A", "amplitude", 0.2, 1.0)],
        signal=lambda t, draws, context: draws["A"] * np.sin(2 * np.pi * t / 8),
    )
