"""Trains a top-k autoencoder with the training loops of sparsify and tsfm-lens, from envs/autoencoders.txt.

Each function takes one row of `tokens` per training example, visits each once, and returns the reconstruction.
"""

import contextlib
import importlib.util
import io
import os
import sys
from collections.abc import Callable
from dataclasses import field
from unittest.mock import MagicMock

import torch
from torch import Tensor, nn

from dynaprobe.models.environments import activate_environment

type Reconstruction = Callable[[Tensor], Tensor]

# The training module of tsfm-lens imports these for its pipeline. They need zarr 2, and `train_sae` uses none.
UNUSED_LENS_MODULES = ("extraction.store", "models", "sae.eval", "sae.ground_truth", "sae.real_data")


def activate_peers() -> None:
    """Make both peers importable."""
    activate_environment("autoencoders")
    os.environ["SPARSIFY_DISABLE_TRITON"] = "1"
    # sparsify's command line parser does not import on Python 3.15. Its configuration classes use these two names.
    sys.modules["simple_parsing"] = MagicMock(
        Serializable=object, list_field=lambda *items: field(default_factory=lambda: list(items))
    )
    spec = importlib.util.find_spec("tsfm_lens")
    assert spec is not None
    sys.modules["tsfm_lens"] = importlib.util.module_from_spec(spec)
    sys.modules |= {f"tsfm_lens.{name}": MagicMock() for name in UNUSED_LENS_MODULES}


def train_with_lens(
    tokens: Tensor, feature_count: int, k: int, batch_size: int, learning_rate: float
) -> Reconstruction:
    from tsfm_lens.sae.train import SAETrainConfig, train_sae

    config = SAETrainConfig(dict_size=feature_count, k=k, lr=learning_rate, epochs=1, batch_size=batch_size)
    autoencoder, _ = train_sae(tokens.numpy(), config, tokens.device)
    return lambda values: autoencoder(values)[0]


class TokenTable(nn.Module):
    """Stands for the language model that sparsify hooks. Its one layer looks stored tokens up by index."""

    def __init__(self, tokens: Tensor) -> None:
        super().__init__()
        self.device, self.dummy_inputs = tokens.device, {"input_ids": torch.zeros(1, 1, dtype=torch.long)}
        self.base_model = nn.ModuleDict({"table": nn.Embedding.from_pretrained(tokens)})

    def forward(self, input_ids: Tensor) -> Tensor:
        return self.base_model["table"](input_ids)


def train_with_sparsify(
    optimizer: str, tokens: Tensor, feature_count: int, k: int, batch_size: int, learning_rate: float
) -> Reconstruction:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        from sparsify import SaeConfig, TrainConfig, Trainer

        batches = [{"input_ids": rows} for rows in torch.arange(len(tokens)).split(batch_size)]
        config = TrainConfig(
            SaeConfig(num_latents=feature_count, k=k),
            batch_size=1,
            optimizer=optimizer,
            lr=learning_rate,
            lr_warmup_steps=len(batches) // 20,
            hookpoints=["table"],
            log_to_wandb=False,
        )
        trainer = Trainer(config, batches, TokenTable(tokens))
        trainer.save = lambda: None
        trainer.fit()
    if optimizer == "signum":
        # This replaces the weights by their running average, as sparsify does when it saves them.
        trainer.optimizers[0].eval()
    return lambda values: trainer.saes["table"](values).sae_out
