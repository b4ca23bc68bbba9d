"""A small forecaster for config/checkpoint-sweep.yaml. Run this file to train it and to save its checkpoints."""

from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import dynaprobe
from dynaprobe.laws.banks import probe_bank
from dynaprobe.laws.catalogue import find_law

CONTEXT, HORIZON, WIDTH = 128, 32, 128
TRAINING_LAWS = ("SN", "AR", "TW")
SAVED_STEPS = (0, 10, 100, 1000, 5000)
CHECKPOINT_DIRECTORY = Path(__file__).parents[1] / "build/tiny-forecaster"


def build_network() -> nn.Sequential:
    torch.manual_seed(0)
    blocks = (nn.Sequential(nn.Linear(size, WIDTH), nn.GELU()) for size in (CONTEXT, WIDTH, WIDTH))
    return nn.Sequential(*blocks, nn.Linear(WIDTH, HORIZON))


def load_checkpoint(step: int) -> dynaprobe.Model:
    """Return the model after `step` training steps."""
    network = build_network()
    network.load_state_dict(load_file(CHECKPOINT_DIRECTORY / f"{step}.safetensors"))
    return dynaprobe.torch_model(
        network,
        list(network)[:-1],
        lambda x, horizon: network(x)[:, :horizon],
        standardise=True,
        limits=dynaprobe.Limits(CONTEXT, CONTEXT, HORIZON),
    )


def generate_training_windows() -> Tensor:
    """Return standardized series, shape (series, CONTEXT + HORIZON). Their split is one that no score uses."""
    datasets = [
        probe_bank(
            find_law(code),
            {"pretraining": 8192},
            seed=0,
            context=CONTEXT,
            horizon=HORIZON,
            include_future=True,
        )
        for code in TRAINING_LAWS
    ]
    x = torch.tensor(np.vstack([np.hstack([data["context"], data["future"]]) for data in datasets])).float()
    deviation, mean = torch.std_mean(x[:, :CONTEXT], dim=1, correction=0, keepdim=True)
    return (x - mean) / deviation


def train_network() -> None:
    network, windows = build_network(), generate_training_windows()
    optimizer = torch.optim.AdamW(network.parameters(), lr=1e-3)
    CHECKPOINT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    for step in range(SAVED_STEPS[-1] + 1):
        if step in SAVED_STEPS:
            save_file(network.state_dict(), CHECKPOINT_DIRECTORY / f"{step}.safetensors")
        batch = windows[torch.randint(len(windows), (64,))]
        optimizer.zero_grad()
        nn.functional.mse_loss(network(batch[:, :CONTEXT]), batch[:, CONTEXT:]).backward()
        optimizer.step()


if __name__ == "__main__":
    train_network()
