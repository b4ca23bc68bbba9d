"""Runs CPU batches side by side, one per thread.

torch splits only its large operations among threads, so a pass spends much of its time on one core. Separate
batches on separate threads keep all cores busy.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from itertools import pairwise
from math import ceil

import torch

from dynaprobe.core.progress import track_progress
from dynaprobe.models.precision import enforce_float32

# A thread with a smaller batch would spend its time reading the weights.
MIN_VALUES_PER_THREAD = 1 << 16
# With fewer series per thread, an uneven split would leave threads idle for long.
MIN_UNEVEN_SERIES = 4


def count_concurrent_batches(series_count: int, values_per_series: int, max_batch_values: int) -> int:
    """Return how many equal batches to run concurrently, or 0 if torch's own threads are the better choice.

    Args:
        series_count: The number of series.
        values_per_series: The size of the largest tensor of one series.
        max_batch_values: The limit of that size for one batch. Larger series run one at a time, to bound the memory.
    """
    thread_count = torch.get_num_threads()
    if not (
        thread_count > 1
        and (series_count % thread_count == 0 or series_count >= MIN_UNEVEN_SERIES * thread_count)
        and values_per_series <= max_batch_values
        and series_count * values_per_series >= thread_count * MIN_VALUES_PER_THREAD
    ):
        return 0
    round_count = ceil(series_count / (max_batch_values // values_per_series) / thread_count)
    return min(series_count, round_count * thread_count)


def split_evenly(count: int, batch_count: int) -> list[slice]:
    """Return `batch_count` consecutive slices of `count` rows, whose sizes differ by at most 1."""
    bounds = [count * index // batch_count for index in range(batch_count + 1)]
    return [slice(start, stop) for start, stop in pairwise(bounds)]


def map_concurrently[Batch, Result](
    function: Callable[[Batch], Result], batches: Sequence[Batch], label: str
) -> list[Result]:
    """Return `function` of each batch, computed without autograd on as many threads as torch uses."""
    thread_count, call_without_autograd = torch.get_num_threads(), torch.no_grad()(function)
    executor = ThreadPoolExecutor(thread_count, initializer=torch.set_num_threads, initargs=(1,))
    # The precision settings are global. The workers may restore them in any order, so this thread does so last.
    with enforce_float32(torch.device("cpu")):
        try:
            futures = [executor.submit(copy_context().run, call_without_autograd, batch) for batch in batches]
            return [future.result() for future in track_progress(futures, label)]
        finally:
            executor.shutdown(cancel_futures=True)
            # The workers also changed the default of threads that start later.
            torch.set_num_threads(thread_count)
