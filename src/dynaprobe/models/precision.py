"""Enforces IEEE float32 whatever the caller has enabled, because TF32 puts errors of 4% in a Jacobian."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_BACKENDS: tuple[Any, ...] = (
    torch.backends.cuda.matmul,
    torch.backends.cudnn.conv,  # type: ignore[attr-defined]
    torch.backends.cudnn.rnn,  # type: ignore[attr-defined]
    torch.backends.mkldnn.rnn,  # type: ignore[attr-defined]
    torch.backends.mkldnn.matmul,  # type: ignore[attr-defined]
    torch.backends.mkldnn.conv,  # type: ignore[attr-defined]
)


@contextmanager
def enforce_float32(device: torch.device, gradients: bool = False) -> Iterator[None]:
    """Disable TF32, autocasting and inference mode, and enable autograd only if `gradients` is true."""
    previous_precisions = [backend.fp32_precision for backend in _BACKENDS]
    was_cudnn_enabled = torch.backends.cudnn.enabled
    try:
        # cuDNN has no backward pass for a recurrent layer in evaluation mode.
        torch.backends.cudnn.enabled = was_cudnn_enabled and not gradients
        for backend in _BACKENDS:
            backend.fp32_precision = "ieee"
        with (
            torch.autocast(device.type, enabled=False),
            torch.inference_mode(False),
            torch.set_grad_enabled(gradients),
        ):
            yield
    finally:
        torch.backends.cudnn.enabled = was_cudnn_enabled
        for backend, precision in zip(_BACKENDS, previous_precisions, strict=True):
            backend.fp32_precision = precision
