"""Load weights and verify that none is missing, unused or changed; and draw random weights for controls."""

import hashlib
import inspect
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from dynaprobe.core.arrays import create_random_stream
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.checkpoints import Checkpoint, list_weight_files
from dynaprobe.models.quiet import preserve_logging

BUFFER_DIGEST_PREFIX = "+buffers:"


def read_weights(directory: Path) -> dict[str, Tensor]:
    """Return the tensors of the checkpoint in `directory`, by name."""
    return {name: value for file in list_weight_files(directory) for name, value in load_file(file).items()}


def check_weights(module: nn.Module, stored: dict[str, Tensor], directory: Path) -> None:
    """Raise an error unless `module` holds exactly the `stored` values. Loaders may skip some without a message."""
    state = module.state_dict(keep_vars=True)
    loaded_ids = {
        id(value)
        for name, value in state.items()
        if name in stored and not value.is_meta and torch.equal(value, stored[name].to(value.dtype))
    }
    problems = {
        "missing, or changed in loading": [
            name for name, value in state.items() if id(value) not in loaded_ids
        ],
        "unused": [name for name in stored if name not in state],
    }
    for problem, names in problems.items():
        if names:
            raise DynaprobeError(
                f"The checkpoint in {directory} does not fit its architecture: {len(names)} weights are {problem}, "
                f"such as {names[0]}. Save the whole model again with save_pretrained."
            )


def assign_weights[Module: nn.Module](module: Module, stored: dict[str, Tensor], directory: Path) -> Module:
    """Replace the weights of `module`, which may be on the meta device, by the `stored` ones, and verify them."""
    state = module.state_dict()
    matching = {
        name: value.to(state[name].dtype)
        for name, value in stored.items()
        if name in state and value.shape == state[name].shape
    }
    module.load_state_dict(matching, strict=False, assign=True)
    check_weights(module, stored, directory)
    return module


def load_from_config[Module: nn.Module](architecture: type[Module], checkpoint: Checkpoint) -> Module:
    """Load a model whose configuration holds its constructor's arguments, as the hub's mixin saves it."""
    names = inspect.signature(architecture.__init__).parameters
    module = architecture(**{name: checkpoint.config[name] for name in names if name in checkpoint.config})
    return assign_weights(module, read_weights(checkpoint.directory), checkpoint.directory)


@contextmanager
def silence_transformers() -> Iterator[None]:
    """Hide the warnings and progress bars of transformers."""
    from transformers.utils import logging

    had_progress_bars = logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        with preserve_logging():
            yield
    finally:
        if had_progress_bars:
            logging.enable_progress_bar()


def load_pretrained(architecture: Any, checkpoint: Checkpoint) -> Any:
    """Load a model with its transformers class `architecture`, and verify its weights."""
    with silence_transformers():
        # Given the directory, transformers would also attach a LoRA adapter that is stored there.
        module = architecture.from_pretrained(
            None,
            config=architecture.config_class.from_dict(deepcopy(checkpoint.config)),
            state_dict=read_weights(checkpoint.directory),
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
        )
    # A second copy, since the module may share the tensors of the first.
    check_weights(module, read_weights(checkpoint.directory), checkpoint.directory)
    return module


def compute_weights_digest(module: nn.Module) -> str:
    """Return a digest of the parameters of `module`, followed by one of its persistent buffers, if it has any."""
    persistent_names = module.state_dict().keys()
    buffers = [buffer for name, buffer in module.named_buffers() if name in persistent_names]
    buffer_digest = BUFFER_DIGEST_PREFIX + _compute_tensor_digest(buffers) if buffers else ""
    return f"sha256:{_compute_tensor_digest(module.parameters())}{buffer_digest}"


def _compute_tensor_digest(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(tensor.detach().to_dense().cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


@torch.no_grad()
def randomise_weights(module: nn.Module, seed: int) -> None:
    """Apply torch's default initialisation to its layers, and elsewhere gains of 1, biases of 0 and small normals.

    All families use this scheme. The upstream schemes are unsuitable: TimesFM's starts each block as the identity.
    """
    with torch.random.fork_rng():
        torch.manual_seed(int(create_random_stream(seed, "random weights").integers(1 << 62)))
        for submodule in module.modules():
            if callable(reset_parameters := getattr(submodule, "reset_parameters", None)):
                reset_parameters()
                continue
            for name, weight in submodule.named_parameters(recurse=False):
                if weight.ndim > 1:
                    weight.normal_(std=0.02)
                else:
                    weight.fill_(0 if "bias" in name else 1)
