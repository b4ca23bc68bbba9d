"""Stores a probe, an eraser or an autoencoder as safetensors, with its other fields as JSON metadata."""

import json
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from dynaprobe.analysis.tensor_files import read_tensors, write_tensors
from dynaprobe.core.errors import DynaprobeError
from dynaprobe.core.store import PathLike

FORMAT_VERSION = 1


def write_object(
    path: PathLike, kind: str, tensors: Mapping[str, Tensor], fields: Mapping[str, object]
) -> None:
    """Write the `tensors` and the JSON-serializable `fields` of an object of `kind`."""
    metadata = {"format": f"dynaprobe {kind} {FORMAT_VERSION}", "fields": json.dumps(fields)}
    write_tensors({name: tensor.contiguous() for name, tensor in tensors.items()}, metadata, path)


def read_object(path: PathLike, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the fields that `write_object` wrote for an object of `kind`."""
    tensors, metadata = read_tensors(path)
    expected_format = f"dynaprobe {kind} {FORMAT_VERSION}"
    if metadata.get("format") != expected_format:
        raise DynaprobeError(
            f'{path} has the format "{metadata.get("format", "unknown")}", but "{expected_format}" is required. '
            f"Pass a file that a fitted {kind} wrote with `save`."
        )
    return tensors, json.loads(metadata["fields"])
