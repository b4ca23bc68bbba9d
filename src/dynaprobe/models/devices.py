"""Select and prepare the device, and give each job exclusive use of a GPU."""

import ctypes
import platform
import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import torch
from filelock import BaseFileLock, FileLock, Timeout

from dynaprobe.core.errors import DynaprobeError

GPU_LOCK_DIRECTORY = Path(".snakemake/gpus")
_acquired_locks: list[BaseFileLock] = []


def find_device(name: str) -> torch.device:
    """Return the torch device for "auto", "cpu", "cuda" or "cuda:N"."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name.partition(":")[0] not in ("cpu", "cuda"):
        raise DynaprobeError(f'Unknown device "{name}". Choose from: auto, cpu, cuda.')
    if name != "cpu" and not torch.cuda.is_available():
        raise DynaprobeError(
            'The device is "cuda", but torch finds no GPU here. Set "device" to auto or cpu.'
        )
    return torch.device(name)


def claim_device(name: str) -> str:
    """As `find_device`, but wait for a GPU that no other job has locked, since batches are sized to all its memory."""
    if find_device(name).type == "cpu":
        return "cpu"
    gpus = [str(torch.cuda.get_device_properties(index).uuid) for index in range(torch.cuda.device_count())]
    return f"cuda:{acquire_free_lock(gpus, GPU_LOCK_DIRECTORY)}"


def acquire_free_lock(names: Sequence[str], lock_directory: Path) -> int:
    """Wait until one of `names` is unlocked, lock it until this process exits, and return its index."""
    lock_directory.mkdir(parents=True, exist_ok=True)
    while True:
        for index, name in enumerate(names):
            lock = FileLock(lock_directory / f"{name}.lock")
            try:
                lock.acquire(blocking=False)
            except Timeout:
                continue
            _acquired_locks.append(lock)
            return index
        time.sleep(0.2)


@cache
def configure_allocator() -> None:
    """Make glibc retain freed memory. Requesting it again for each batch costs up to a third of a Jacobian sweep."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        # A worker thread's empty heaps, of 64 MB each, are unmapped unless the padding is at least that large.
        ctypes.CDLL(None).mallopt(top_pad, 64 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
