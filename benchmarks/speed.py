"""Times Jacobians, features and edits beside the upstream modules, in one run, on the real checkpoints.

    ./run python benchmarks/speed.py [MODEL ...] [--device cuda]

Both sides run on the same device. Upstream runs at the best of its listed batch sizes, first as it is published,
and then with dynaprobe's matrix backend in its linear layers. Run it on an idle machine.
"""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch
import upstream
from quantiles import count_flop, measure_multiply_rate

from dynaprobe.core.arrays import Array
from dynaprobe.laws.banks import probe_bank
from dynaprobe.laws.catalogue import BUILTIN_LAWS
from dynaprobe.models.loading import load_model

CONTEXT, HORIZON = 512, 64
SECONDS_PER_TIMING = 0.6
# A function that takes longer than this is timed once.
MAX_REPEATED_SECONDS = 1.5
FAMILY_MODULES = [
    f"dynaprobe.models.families.{name}"
    for name in ("ttm", "bolt", "chronos2", "timesfm", "flowstate", "patchtst")
]

type Measurements = dict[str, float]
"""The seconds per series of each task, and other figures of one side."""


@dataclass(frozen=True)
class Workload:
    """The numbers of series that one model is timed on, and the batch sizes at which upstream's sweep is tried."""

    forecast_count: int
    jacobian_count: int
    sweep_batch_sizes: tuple[int, ...] = (1,)

    @property
    def upstream_jacobian_count(self) -> int:
        """A model that sweeps one series at a time is timed on one, since each further series costs the same."""
        return 1 if self.sweep_batch_sizes == (1,) else self.jacobian_count


WORKLOADS = {
    "ttm-r2": Workload(1024, 48, (4, 8, 16)),
    "chronos-bolt-tiny": Workload(240, 8, (1, 4)),
    "chronos-bolt-small": Workload(64, 8),
    "chronos-2": Workload(24, 2),
    "timesfm-2.5": Workload(24, 8),
    "flowstate": Workload(8, 4),
    "patchtst-fm": Workload(8, 2),
}


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the shortest of the runs that fit in `SECONDS_PER_TIMING`. A short function runs at least twice."""
    times: list[float] = []
    while sum(times) < SECONDS_PER_TIMING or (len(times) < 2 and times[0] < MAX_REPEATED_SECONDS):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def measure_batched(function: Callable[[Array], object], x: Array, batch_sizes: Iterable[int]) -> float:
    """Return the fewest seconds per series that `function` takes on all of `x`, over `batch_sizes`."""

    def run_batches(size: int) -> list[object]:
        return [function(x[start : start + size]) for start in range(0, len(x), size)]

    return min(measure_seconds(partial(run_batches, size)) for size in batch_sizes) / len(x)


def get_peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def generate_series(count: int) -> Array:
    sizes = {"benchmark": count // len(BUILTIN_LAWS) + 1}
    datasets = (
        probe_bank(law, sizes, seed=7, context=CONTEXT, horizon=HORIZON) for law in BUILTIN_LAWS.values()
    )
    return np.stack([dataset["context"].values for dataset in datasets], 1).reshape(-1, CONTEXT)[:count]


def time_dynaprobe(name: str, device: str) -> Measurements:
    """Return each task's seconds per series, the FLOP per series, and the peak memory."""
    model, workload = load_model(name, device), WORKLOADS[name]
    x, last_four = generate_series(workload.forecast_count), model.layers[-4:]
    state_sizes = model.get_state_sizes(x, HORIZON)
    # Counting also warms the model up.
    result = {
        f"{task}_flop": count_flop(partial(function, x[:1]), torch.get_num_threads())[1]
        for task, function in (("forecast", model.forecast_and_activations), ("jacobians", model.jacobians))
    }
    tasks = {
        "jacobians": (model.jacobians, workload.jacobian_count),
        "last_four": (partial(model.jacobians, layers=last_four), workload.jacobian_count),
        "forecast": (model.forecast_and_activations, len(x)),
        "single": (model.forecast_and_activations, 1),
    }
    result |= {
        task: measure_batched(function, x[:count], [count]) for task, (function, count) in tasks.items()
    }
    edited = x[: len(x) // 4]
    edits = {layer: np.full((len(edited), size), 0.01) for layer, size in state_sizes.items()}

    def edit_each_layer() -> None:
        # The first pass is included: all the layers' edits share it.
        for run in model.runs(edited, HORIZON, model.layers):
            for layer, edit in edits.items():
                run.forecast_with_edit({layer: edit[run.rows]})

    return result | {
        "edit": measure_seconds(edit_each_layer) / len(edited) / len(edits),
        "peak": get_peak_gigabytes(),
    }


def time_upstream(name: str, device: str, uses_backend: bool) -> Measurements:
    """Return each task's seconds per series on the upstream modules, and the peak memory."""
    model, workload = load_model(name, device, fast=False), WORKLOADS[name]
    network, layers, x = model.engine.network, model.layers, generate_series(workload.forecast_count)
    if uses_backend:
        upstream.install_matrix_backend(network.module)
    # A sweep of two steps reads all weights, and packs those that need it.
    upstream.sweep_jacobians(network, x[:1], 2, layers)

    def time_sweep(swept_layers: Sequence[str], count: int, batch_sizes: Iterable[int]) -> float:
        sweep = partial(upstream.sweep_jacobians, network, horizon=HORIZON, layers=swept_layers)
        return measure_batched(sweep, x[:count], batch_sizes)

    count = workload.upstream_jacobian_count
    result = {"jacobians": time_sweep(layers, count, workload.sweep_batch_sizes)}
    if not uses_backend:
        # Bolt's last four layers have one token, so a larger batch is faster there.
        count = workload.jacobian_count if "bolt" in name else count
        result["last_four"] = time_sweep(layers[-4:], count, {*workload.sweep_batch_sizes, count})
        # A hook costs a full pass at any layer.
        layer, edited = layers[len(layers) // 2], x[: len(x) // 4]
        edit = np.full((len(edited), model.get_state_sizes(x, HORIZON)[layer]), 0.01)
        hooked_pass = partial(upstream.forecast_with_edit, network, horizon=HORIZON, layer=layer, edit=edit)
        result |= {"edit": measure_batched(hooked_pass, edited, [len(edited)]), "peak": get_peak_gigabytes()}
    pipeline = upstream.load_pipeline(name, device, uses_backend)

    def forecast(batch: Array) -> Array:
        return pipeline(batch, HORIZON, len(batch))

    result["single"] = measure_batched(forecast, x[:1], [1])
    # Each batch size is timed on one batch.
    sizes = [size for size in (len(x) // 16, len(x) // 4, len(x)) if size > 1]
    result["forecast"] = min(measure_batched(forecast, x[:size], [size]) for size in sizes)
    return result


def run_in_subprocess[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Call `function` in a new process, so that the peak memory is that of this call alone."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(function, *arguments).result()


def format_number(value: float) -> str:
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")


def format_tables(results: dict[str, list[Measurements]], rate: float) -> str:
    """Return one table for each main task and one for the others. `results` has the three sides of each model."""
    tables = {}
    for task, title in (("jacobians", "Jacobians"), ("forecast", "Forecast and features")):
        tables[title] = {
            name: {
                "ms per series": format_number(1e3 * ours[task]),
                "Upstream, ms": format_number(1e3 * published[task]),
                "Speed-up": f"{published[task] / ours[task]:.2f}×",
                "With our backend": f"{with_backend[task] / ours[task]:.2f}×",
                "GFLOP": format_number(ours[f"{task}_flop"] / 1e9),
                "Bound": f"{published[task] * rate / ours[f'{task}_flop']:.2f}×",
                "Fraction of the rate": f"{ours[f'{task}_flop'] / ours[task] / rate:.0%}",
            }
            for name, (ours, published, with_backend) in results.items()
        }
    other_tasks = {"last_four": "Jacobians of the last four layers", "single": "One forecast", "edit": "Edit"}
    tables["Speed-up (our ms per series)"] = {
        name: {
            title: f"{published[task] / ours[task]:.1f}× ({format_number(1e3 * ours[task])})"
            for task, title in other_tasks.items()
        }
        | {"Peak GB, ours / upstream": f"{ours['peak']:.1f} / {published['peak']:.1f}"}
        for name, (ours, published, _) in results.items()
    }
    return "\n\n".join(
        pd.DataFrame(table).T.rename_axis(title).to_markdown(disable_numparse=True)
        for title, table in tables.items()
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", choices=list(WORKLOADS), help="default: all")
    parser.add_argument("--device", default="cpu", help="the device of both sides")
    arguments = parser.parse_args()
    multiprocessing.set_forkserver_preload(["__main__", *FAMILY_MODULES])
    measure_rate = partial(
        run_in_subprocess, measure_multiply_rate, torch.device(arguments.device), time.perf_counter
    )
    rate = measure_rate()
    results = {
        name: [
            run_in_subprocess(time_dynaprobe, name, arguments.device),
            *(
                run_in_subprocess(time_upstream, name, arguments.device, uses_backend)
                for uses_backend in (False, True)
            ),
        ]
        for name in arguments.models or WORKLOADS
    }
    rate = max(rate, measure_rate())
    print(
        f"{arguments.device}, {torch.get_num_threads()} CPU threads; multiply rate {rate / 1e9:.0f} GFLOP/s\n"
    )
    print(format_tables(results, rate))


if __name__ == "__main__":
    main()
