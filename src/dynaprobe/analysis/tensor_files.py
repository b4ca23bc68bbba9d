"""Safetensors files with a checksum, for fitted objects and training checkpoints."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.store import PathLike, replace_atomically

CHECKSUM_KEY = "checksum"


def write_tensors(tensors: Mapping[str, torch.Tensor], metadata: Mapping[str, str], path: PathLike) -> None:
    """Write `tensors` and `metadata` atomically, with a checksum of both."""
    copies = {name: tensor.detach().cpu().clone() for name, tensor in tensors.items()}
    with replace_atomically(Path(path).expanduser()) as temporary_path:
        temporary_path.write_bytes(
            save(copies, {**metadata, CHECKSUM_KEY: _compute_checksum(copies, metadata)})
        )


def read_tensors(path: PathLike) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
    """Return a file's tensors and metadata, after verifying its checksum. Version 0.1 wrote no checksum."""
    try:
        with safe_open(Path(path).expanduser(), "pt") as file:
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
            metadata = file.metadata() or {}
    except (OSError, SafetensorError) as error:
        raise DynaprobeError(f"Cannot read {path} as a safetensors file ({error}). Check its path.") from None
    if CHECKSUM_KEY in metadata and metadata.pop(CHECKSUM_KEY) != _compute_checksum(tensors, metadata):
        raise DynaprobeError(
            f"{path} is damaged: its content does not match its checksum. Restore it, or fit the model again."
        )
    return tensors, metadata


def read_metadata(path: PathLike) -> dict[str, str]:
    """Return a file's unverified metadata, which is empty if it is not a safetensors file."""
    try:
        with safe_open(Path(path).expanduser(), "pt") as file:
            return file.metadata() or {}
    except (OSError, SafetensorError):
        return {}


def _compute_checksum(tensors: Mapping[str, torch.Tensor], metadata: Mapping[str, str]) -> str:
    layout = {name: [str(tensor.dtype), *tensor.shape] for name, tensor in tensors.items()}
    digest = hashlib.sha256(json.dumps([dict(metadata), layout], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy())
    return f"sha256:{digest.hexdigest()}"
