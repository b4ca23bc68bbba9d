"""Chooses batch sizes from the size of the hidden states."""

import torch

GPU_BYTES_PER_VALUE = 512


def compute_value_budget(device: torch.device, cpu_values: int) -> int:
    """Return how many values one hidden state of a batch may hold: `cpu_values`, or a share of the GPU's memory."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory // GPU_BYTES_PER_VALUE
    return cpu_values


def split_batches(count: int, values_per_series: int, device: torch.device, cpu_values: int) -> list[slice]:
    """Return row slices that cover `count` series. Each is within the value budget, or holds one series."""
    batch_size = max(1, compute_value_budget(device, cpu_values) // values_per_series)
    return [slice(start, min(start + batch_size, count)) for start in range(0, count, batch_size)]
