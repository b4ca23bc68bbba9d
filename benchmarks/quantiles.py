"""Times `predict_quantiles` beside the upstream call at its best batch size, on the real checkpoints.

    ./run python benchmarks/quantiles.py [MODEL ...] [--context 512] [--device cuda] [--scale 64]

Both sides forecast the deciles of 64 steps, on the same device and in IEEE float32. Run it on an idle machine.
"""

import argparse
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode
from torch.utils.module_tracker import ModuleTracker
from upstream_quantiles import Panel, QuantileCall, load_chronos, load_timesfm

from dynaprobe.core.arrays import Array
from dynaprobe.models.checkpoints import find_checkpoint
from dynaprobe.models.forecaster import Forecaster
from dynaprobe.models.kernels.linear import MatrixProduct
from dynaprobe.models.loading import load_model
from dynaprobe.models.precision import enforce_float32

HORIZON = 64
CONTEXTS = (100, 512, 2048, 0)
MIN_RAGGED_LENGTH, MAX_RAGGED_LENGTH, MIN_RAGGED_COUNT = 50, 2048, 12
MIN_TIMING_SECONDS = 0.5
# The search for upstream's best batch size stops at the first size that is this much slower than the best.
MAX_SLOWDOWN = 1.05
COLUMNS = (
    *("model", "context", "series", "ms per series", "upstream ms (batch size)", "speed-up"),
    *("upstream FLOP / our FLOP", "fraction of multiply rate", "largest error / std"),
)


@dataclass(frozen=True)
class Case:
    """A model to time. `step_count` is the approximate number of context steps in one panel, over all channels."""

    model: str
    load_upstream: Callable[[Path, str], QuantileCall]
    step_count: int
    has_covariates: bool = False

    @property
    def label(self) -> str:
        return f"{self.model}, 3 covariates" if self.has_covariates else self.model


CASES = (
    Case("chronos-bolt-tiny", load_chronos, 100_000),
    Case("chronos-bolt-small", load_chronos, 40_000),
    Case("chronos-2", load_chronos, 12_000),
    Case("chronos-2", load_chronos, 12_000, has_covariates=True),
    Case("timesfm-2.5", load_timesfm, 8_000),
)


def generate_series(length: int, rng: np.random.Generator) -> Array:
    """Return a noisy cycle on a random walk."""
    cycle = np.sin(np.arange(length) * rng.uniform(0.05, 0.6) + rng.uniform(0, 6))
    return rng.uniform(-5, 10) + cycle + rng.normal(0, 0.05, length).cumsum() + rng.normal(0, 0.2, length)


def generate_panel(case: Case, context: int | None, scale: float) -> Panel:
    """Return series of length `context`, or for None of log-uniform lengths in random order."""
    rng, step_count = np.random.default_rng(0), scale * case.step_count / (4 if case.has_covariates else 1)
    if context is None:
        mean_length = (MAX_RAGGED_LENGTH - MIN_RAGGED_LENGTH) / math.log(
            MAX_RAGGED_LENGTH / MIN_RAGGED_LENGTH
        )
        count = max(MIN_RAGGED_COUNT, round(step_count / (mean_length + HORIZON)))
        lengths = rng.permutation(
            np.geomspace(MIN_RAGGED_LENGTH, MAX_RAGGED_LENGTH, count).round().astype(int)
        )
    else:
        # A power of two, so that each of upstream's batches is full.
        lengths = np.full(2 ** max(1, round(math.log2(step_count / (context + HORIZON)))), context)
    panel = Panel([generate_series(length, rng) for length in lengths], HORIZON)
    if not case.has_covariates:
        return panel
    past = [generate_series(length, rng)[None] for length in lengths]
    known = [np.stack([generate_series(length + HORIZON, rng) for _ in range(2)]) for length in lengths]
    return replace(panel, past_covariates=past, known_covariates=known)


def select_first_series(panel: Panel, count: int) -> Panel:
    """Return the first `count` series of `panel`."""
    arrays = {name: getattr(panel, name) for name in ("targets", "past_covariates", "known_covariates")}
    return replace(panel, **{name: values[:count] for name, values in arrays.items() if values is not None})


def predict_panel(model: Forecaster, panel: Panel) -> Array:
    """Return dynaprobe's forecast of `panel`."""
    covariates = {"past_covariates": panel.past_covariates, "known_covariates": panel.known_covariates}
    return model.predict_quantiles(panel.targets, panel.horizon, panel.quantile_levels, **covariates)


def measure_seconds(
    function: Callable[[], object], clock: Callable[[], float], min_run_count: int = 1
) -> float:
    """Return the shortest of at least `min_run_count` runs that together take `MIN_TIMING_SECONDS`."""
    durations: list[float] = []
    while len(durations) < min_run_count or sum(durations) < MIN_TIMING_SECONDS:
        start = clock()
        function()
        durations.append(clock() - start)
    return min(durations)


class IdleModuleTracker(ModuleTracker):
    """A tracker that installs no hooks, so that all operations count toward the total only."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        pass


def count_flop[Result](function: Callable[[], Result], thread_count: int = 1) -> tuple[Result, float]:
    """Return the result of `function`, and the FLOP of its matrix products: dense, sparse and those of attention.

    The counter sees only the calling thread. A `thread_count` above 1 is valid only if `function` runs one batch.
    """

    def count_accumulation(
        _output: object, left: Sequence[int], right: Sequence[int], **_options: object
    ) -> int:
        return 2 * math.prod(left) * right[-1]

    def count_linear(x: Sequence[int], *_: object, out_shape: Sequence[int], **_options: object) -> int:
        return 2 * math.prod(x) * out_shape[-1]

    def count_attention(
        query: Sequence[int],
        key: Sequence[int],
        _value: object,
        _dropout: float = 0,
        is_causal: bool = False,
        **_options: object,
    ) -> int:
        return (2 if is_causal else 4) * math.prod(query) * key[-2]

    def count_sparse_product(
        weight: Sequence[int], indices: Sequence[int], *_: object, **_options: object
    ) -> int:
        return 2 * indices[0] * weight[1]

    formulas = {
        torch.ops.aten.addmm_: count_accumulation,
        torch.ops.aten.baddbmm_: count_accumulation,
        torch.ops.aten._embedding_bag_forward_only: count_sparse_product,
        torch.ops.mkldnn._linear_pointwise: count_linear,
        torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: count_attention,
    }
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(thread_count)
    counter = FlopCounterMode(display=False, custom_mapping=formulas)
    # The counter's breakdown by module is not needed, and its hooks fail inside `torch.autograd.grad`.
    counter.mod_tracker = IdleModuleTracker()
    with counter:
        result = function()
    torch.set_num_threads(previous_thread_count)
    return result, counter.get_total_flops()


def measure_multiply_rate(device: torch.device, clock: Callable[[], float]) -> float:
    """Return the FLOP/s of a large float32 product, with the faster of torch's default backend and oneDNN."""
    row_count, width = (16_384, 8192) if device.type == "cuda" else (4096, 1280)
    x, weight = torch.randn(row_count, width, device=device), torch.randn(width, width, device=device)
    products = partial(torch.nn.functional.linear, weight=weight), MatrixProduct(weight)
    # Reading one value waits for a GPU to finish. The best of only a few products can be 25% below the peak.
    seconds = min(
        measure_seconds(lambda product=product: product(x)[0, 0].item(), clock, 30) for product in products
    )
    return 2 * row_count * width**2 / seconds


def time_upstream(predict: QuantileCall, panel: Panel, clock: Callable[[], float]) -> tuple[float, int]:
    """Return upstream's fewest seconds per series, and the batch size that reaches them.

    Equal lengths are searched from the largest batch down, on one or two batches. Unequal lengths are searched from
    one series up, on the whole panel, since each larger batch adds padding.
    """
    count, is_ragged = len(panel.targets), len(set(map(len, panel.targets))) > 1
    batch_sizes = sorted({min(4**power, count) for power in range(count.bit_length())})
    if not is_ragged:
        batch_sizes = sorted({max(count // 4**power, 1) for power in range(count.bit_length())}, reverse=True)
    best = math.inf, 0
    for batch_size in batch_sizes:
        sample = panel if is_ragged else select_first_series(panel, 2 * batch_size)
        seconds = measure_seconds(partial(predict, sample, batch_size), clock) / len(sample.targets)
        if seconds > MAX_SLOWDOWN * best[0]:
            break
        best = min(best, (seconds, batch_size))
    return best


def compare_panel(
    model: Forecaster, predict_upstream: QuantileCall, panel: Panel, rate: float, clock: Callable[[], float]
) -> list[str]:
    """Return the cells of one table row, from "series" on. Counting the FLOP also warms up both sides."""
    count = len(panel.targets)
    sample = select_first_series(panel, count if len(set(map(len, panel.targets))) > 1 else 1)
    actual, flop = count_flop(partial(predict_panel, model, sample))
    expected, upstream_flop = count_flop(partial(predict_upstream, sample, 1))
    error = (np.abs(actual - expected).max((1, 2)) / [target.std() for target in sample.targets]).max()
    seconds = measure_seconds(partial(predict_panel, model, panel), clock) / count
    upstream_seconds, batch_size = time_upstream(predict_upstream, panel, clock)
    return [
        str(count),
        f"{1e3 * seconds:.3g}",
        f"{1e3 * upstream_seconds:.3g} ({batch_size})",
        f"**{upstream_seconds / seconds:.2f}×**",
        f"{upstream_flop / flop:.2f}",
        f"{flop / len(sample.targets) / seconds / rate:.0%}",
        f"{error:.0e}",
    ]


def print_row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "models", nargs="*", choices=sorted({case.model for case in CASES}), help="default: all"
    )
    parser.add_argument(
        "--context",
        type=int,
        action="append",
        help=f"a context length, or 0 for unequal lengths; repeatable; default: {', '.join(map(str, CONTEXTS))}",
    )
    parser.add_argument("--device", default="cpu", help="the device of both sides")
    parser.add_argument(
        "--scale", type=float, default=1, help="multiplies the number of series; a GPU needs about 64"
    )
    parser.add_argument(
        "--process-time", action="store_true", help="measure CPU time, for one thread on a busy machine"
    )
    arguments = parser.parse_args()
    device = torch.device(arguments.device)
    clock = time.process_time if arguments.process_time else time.perf_counter
    with enforce_float32(device):
        rate = measure_multiply_rate(device, clock)
        print(f"{device}, {torch.get_num_threads()} CPU threads; multiply rate {rate / 1e9:.0f} GFLOP/s\n")
        print_row(COLUMNS)
        print_row(["---"] * len(COLUMNS))
        for case in CASES:
            if case.model not in (arguments.models or [case.model]):
                continue
            model = load_model(case.model, arguments.device)
            predict_upstream = case.load_upstream(find_checkpoint(case.model)[0].directory, arguments.device)
            for context in arguments.context or CONTEXTS:
                panel = generate_panel(case, context or None, arguments.scale)
                label = str(context or f"{MIN_RAGGED_LENGTH} to {MAX_RAGGED_LENGTH}")
                print_row([case.label, label, *compare_panel(model, predict_upstream, panel, rate, clock)])


if __name__ == "__main__":
    main()
