"""The CPUs and memory that are available to this process, within any container limits, and its peak memory."""

import resource
import sys
from pathlib import Path

CONTAINER_MEMORY = Path("/sys/fs/cgroup/memory.max")
GPU_DRIVERS = ("/proc/driver/nvidia", "/dev/nvidiactl", "/dev/nvmap", "/dev/kfd", "/dev/dxg")


def get_cpu_count() -> int:
    import joblib

    return int(joblib.cpu_count())


def get_memory_megabytes() -> int:
    import psutil

    total = psutil.virtual_memory().total
    limit = CONTAINER_MEMORY.read_text().strip() if CONTAINER_MEMORY.is_file() else ""
    return int(min(total, int(limit) if limit.isdigit() else total) // 10**6)


def has_gpu_driver() -> bool:
    """Return whether a Linux GPU driver is loaded, without initializing CUDA."""
    return any(Path(path).exists() for path in GPU_DRIVERS)


def get_peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
