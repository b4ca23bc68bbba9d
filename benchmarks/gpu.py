"""Checks and times every model family on one device, with random weights at the real sizes. Downloads no model.

    ./run python benchmarks/gpu.py [MODEL ...] [--device cuda] [--only checks|timings] [--tiny]

The checks compare dynaprobe with upstream on the same device, and with dynaprobe on the CPU. The exit status is 1 if
one fails. The timings give upstream its best batch size. Both sides compute in IEEE float32.
"""

import argparse
import math
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
import upstream
import upstream_quantiles
from quantiles import generate_series, print_row
from random_checkpoints import CHECKPOINT_WRITERS
from upstream_quantiles import Panel, QuantileCall

from dynaprobe.analysis.patching.api import patch_activations
from dynaprobe.core.arrays import Array
from dynaprobe.models.checkpoints import TRUST_VARIABLE, read_checkpoint
from dynaprobe.models.devices import find_device
from dynaprobe.models.loading import load_model
from dynaprobe.models.model import Model
from dynaprobe.models.precision import enforce_float32

CONTEXT, HORIZON = 512, 64
CHECK_SERIES_COUNT, CHECK_JACOBIAN_HORIZON = 4, 8
TOLERANCE = 1e-4
# The first calls with one shape select kernels and fill caches.
CALLS_UNTIL_STEADY_STATE = 3
MIN_TIMING_SECONDS = 0.15
# The search for upstream's best batch size multiplies it by 4 until the time per series falls by less than this.
MIN_BATCH_GAIN = 1.03
COLUMNS = ("model", "task", "series", "ms per series", "upstream ms (batch size)", "speed-up")


@dataclass(frozen=True)
class Case:
    """A model's upstream quantile call, and how many series or pairs fill a GPU in each task. 0 omits the task."""

    forecast_count: int
    jacobian_count: int
    load_upstream: Callable[[Path, str], QuantileCall] | None = None
    pair_count: int = 0


CASES = {
    "ttm-r2": Case(16_384, 1024, upstream_quantiles.load_ttm, pair_count=256),
    "chronos-bolt-tiny": Case(4096, 256, upstream_quantiles.load_chronos, pair_count=64),
    "chronos-bolt-small": Case(4096, 64, upstream_quantiles.load_chronos, pair_count=16),
    "chronos-2": Case(1024, 64, upstream_quantiles.load_chronos, pair_count=8),
    "timesfm-2.5": Case(1024, 256, upstream_quantiles.load_timesfm, pair_count=16),
    "flowstate": Case(1024, 64, upstream_quantiles.load_flowstate),
    "patchtst-fm": Case(256, 16, upstream_quantiles.load_patchtst, pair_count=1),
    "chronos-3": Case(64, 4, upstream_quantiles.load_chronos),
    "timesfm-3": Case(256, 16, upstream_quantiles.load_timesfm3),
    "moirai-2": Case(1024, 64, upstream_quantiles.load_moirai),
    # Its upstream `generate` does not run on transformers 5.
    "timer-xl": Case(1024, 64),
    "moment": Case(1024, 0),
    "totem": Case(1024, 0),
}


@dataclass(frozen=True)
class Subject:
    """A model on the device under test, its checkpoint's directory, and its upstream quantile call there."""

    model: Model
    directory: Path
    predict_upstream: QuantileCall | None


@dataclass(frozen=True)
class Task:
    """One computation by dynaprobe and by upstream. Each function processes the series that it receives at once."""

    name: str
    series_count: int
    run: Callable[[Array], object]
    run_upstream: Callable[[Array], object]
    upstream_pass_count: int = 1
    """The number of series that `run_upstream` must process for each series of `run`."""


def generate_windows(count: int) -> Array:
    """Return (series, context) windows with a mean of 0 and a standard deviation of 1."""
    rng = np.random.default_rng(0)
    windows = np.stack([generate_series(CONTEXT, rng) for _ in range(count)])
    return (windows - windows.mean(1, keepdims=True)) / windows.std(1, keepdims=True)


def compute_errors(actual: Sequence[Array], expected: Sequence[Array]) -> Array:
    """Return the relative error in the Frobenius norm, (array, series), of arrays whose first axis is the series."""
    return np.array(
        [
            [
                np.linalg.norm(row - reference) / np.linalg.norm(reference)
                for row, reference in zip(*pair, strict=True)
            ]
            for pair in zip(actual, expected, strict=True)
        ]
    )


def compute_outputs(model: Model, x: Array, edit: dict[str, Array]) -> dict[str, list[Array]]:
    """Return the results of the checked calls, by name."""
    outputs = {"features": list(model.activations(x, HORIZON).values())}
    if model.limits.max_horizon:
        outputs["forecast"] = [model.forecast(x, HORIZON)]
        outputs["edit"] = [model.forecast(x, HORIZON, edit)]
        outputs["quantiles"] = [model.predict_quantiles(x, HORIZON)]
        outputs["Jacobians"] = list(model.jacobians(x, CHECK_JACOBIAN_HORIZON).values())
    return outputs


def compute_upstream_outputs(subject: Subject, x: Array, edit: dict[str, Array]) -> dict[str, list[Array]]:
    """Return the results of `compute_outputs` that upstream has a counterpart of."""
    model, network = subject.model, subject.model.engine.network
    if not model.limits.max_horizon:
        return {}
    with enforce_float32(model.device, gradients=True):
        jacobians = upstream.sweep_jacobians(network, x, CHECK_JACOBIAN_HORIZON, model.layers)
    with enforce_float32(model.device):
        outputs = {
            "forecast": [upstream.forecast_with_hooks(network, x, HORIZON, {}).cpu().numpy()],
            "edit": [upstream.forecast_with_edit(network, x, HORIZON, *next(iter(edit.items())))],
            "Jacobians": list(jacobians.values()),
        }
        if subject.predict_upstream:
            outputs["quantiles"] = [subject.predict_upstream(Panel(list(x), HORIZON), 1)]
    return outputs


def check_subject(subject: Subject) -> bool:
    """Print the errors against upstream and against the CPU, and return whether all are within the tolerance."""
    model, is_correct = subject.model, True
    *earlier_batches, x = np.split(
        generate_windows(CHECK_SERIES_COUNT * CALLS_UNTIL_STEADY_STATE), CALLS_UNTIL_STEADY_STATE
    )
    layer = model.layers[len(model.layers) // 2 - 1]
    state = model.states(x, HORIZON, [layer])[layer]
    edit = {layer: 0.1 * state.std() * np.random.default_rng(0).normal(size=state.shape)}
    # A caller may have enabled TF32, which dynaprobe must not use.
    matmul, previous_precision = torch.backends.cuda.matmul, torch.backends.cuda.matmul.fp32_precision
    matmul.fp32_precision = "tf32"
    for batch in earlier_batches:
        compute_outputs(model, batch, edit)
    actual = compute_outputs(model, x, edit)
    matmul.fp32_precision = previous_precision
    references = {
        "upstream": compute_upstream_outputs(subject, x, edit),
        "the CPU": compute_outputs(load_model(subject.directory, "cpu"), x, edit),
    }
    for label, expected in references.items():
        cells = []
        for name, arrays in expected.items():
            errors = compute_errors(actual[name], arrays)
            # The derivative of a ReLU jumps where rounding changes the sign of its input, in a few series.
            error = np.median(errors, 1).max() if name == "Jacobians" else errors.max()
            is_correct &= bool(error < TOLERANCE)
            cells.append(f"{name} {error:.0e}{'' if error < TOLERANCE else ' FAILED'}")
        if cells:
            print(f"{model.name} against {label}: {', '.join(cells)}", flush=True)
    return is_correct


def list_tasks(subject: Subject, case: Case) -> Iterator[Task]:
    """Yield the timed tasks of a model that forecasts."""
    model, network, layers = subject.model, subject.model.engine.network, subject.model.layers

    def sweep_on_device(x: Array) -> None:
        for run in model.runs(x, HORIZON, layers):
            for _ in run.iterate_jacobians(layers):
                pass

    sweep_arguments = {"horizon": HORIZON, "layers": layers}
    yield Task(
        "Jacobians on the device",
        case.jacobian_count,
        sweep_on_device,
        torch.enable_grad()(partial(upstream.sweep_jacobian_tensors, network, **sweep_arguments)),
    )
    sweep_upstream = torch.enable_grad()(partial(upstream.sweep_jacobians, network, **sweep_arguments))
    for count in case.jacobian_count, 1:
        yield Task("Jacobians as arrays", count, partial(model.jacobians, horizon=HORIZON), sweep_upstream)
    if predict_upstream := subject.predict_upstream:
        for count in case.forecast_count, 16, 1:
            yield Task(
                "predict_quantiles",
                count,
                partial(model.predict_quantiles, horizon=HORIZON),
                lambda x: predict_upstream(Panel(list(x), HORIZON), len(x)),
            )
    if case.pair_count:

        def compute_map(x: Array) -> Array:
            return patch_activations(model, x[:, ::-1], x, HORIZON)["recovery"].values

        # With hooks, each cell of the map takes one full pass, whichever layer it patches.
        yield Task(
            "patching map",
            case.pair_count,
            compute_map,
            partial(
                upstream.forecast_with_hooks, network, horizon=HORIZON, transforms={layers[0]: torch.clone}
            ),
            upstream_pass_count=np.isfinite(compute_map(generate_windows(1))).sum(),
        )


def measure_seconds(function: Callable[[Array], object], x: Array, device: torch.device) -> float:
    """Return the shortest time per series of `function(x)`, after the calls that warm it up."""
    durations: list[float] = []
    min_call_count = CALLS_UNTIL_STEADY_STATE + 1 if len(x) <= 16 else 2
    while len(durations) < min_call_count or sum(durations[1:]) < MIN_TIMING_SECONDS:
        start = time.perf_counter()
        function(x)
        torch.get_device_module(device).synchronize()
        durations.append(time.perf_counter() - start)
    return min(durations) / len(x)


def time_upstream(task: Task, x: Array, device: torch.device) -> tuple[float, int]:
    """Return upstream's fewest seconds per series, and the batch size that reaches them."""
    best = math.inf, 0
    with enforce_float32(device), suppress(torch.OutOfMemoryError):
        for batch_size in sorted({max(len(x) // 4**power, 1) for power in range(4)}):
            seconds, previous_best = measure_seconds(task.run_upstream, x[:batch_size], device), best[0]
            best = min(best, (seconds, batch_size))
            if seconds * MIN_BATCH_GAIN > previous_best:
                break
    return best


def time_subject(subject: Subject, case: Case, max_count: int) -> None:
    """Print one table row per task, with at most `max_count` series in each."""
    model, windows = subject.model, generate_windows(min(case.forecast_count, max_count))
    if not model.limits.max_horizon:
        seconds = measure_seconds(model.activations, windows, model.device)
        print_row([model.name, "features", str(len(windows)), f"{1e3 * seconds:.3g}", "", ""])
        return
    for task in list_tasks(subject, case):
        x = windows[: task.series_count]
        seconds = measure_seconds(task.run, x, model.device)
        upstream_seconds, batch_size = time_upstream(
            task, windows[: len(x) * task.upstream_pass_count], model.device
        )
        upstream_seconds *= task.upstream_pass_count
        durations = f"{1e3 * seconds:.3g}", f"{1e3 * upstream_seconds:.3g} ({batch_size})"
        print_row([model.name, task.name, str(len(x)), *durations, f"{upstream_seconds / seconds:.2f}×"])


def load_subject(name: str, directory: Path, device: str, is_tiny: bool) -> Subject:
    """Save the architecture of the model `name` with random weights in `directory`, and load it on `device`."""
    CHECKPOINT_WRITERS[name](directory, is_tiny)
    os.environ[TRUST_VARIABLE] = read_checkpoint(directory).compute_digest()
    model, load_upstream = load_model(directory, device, name=name), CASES[name].load_upstream
    return Subject(model, directory, load_upstream(directory, device) if load_upstream else None)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--device", default="cuda", help="the device of both sides")
    parser.add_argument("--only", choices=["checks", "timings"], help="default: both")
    parser.add_argument("--tiny", action="store_true", help="use tiny networks and two series, for a CPU")
    arguments = parser.parse_args()
    if unknown_names := set(arguments.models) - set(CASES):
        parser.error(f"unknown models {sorted(unknown_names)}; choose from {', '.join(CASES)}")
    device, failed_names = find_device(arguments.device), []
    label = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    print(f"{label}, torch {torch.__version__}, {torch.get_num_threads()} CPU threads")
    if arguments.only != "checks":
        print_row(COLUMNS)
    for name in arguments.models or CASES:
        with TemporaryDirectory(prefix="dynaprobe-") as directory:
            subject = load_subject(name, Path(directory), arguments.device, arguments.tiny)
            if arguments.only != "timings" and not check_subject(subject):
                failed_names.append(name)
            if arguments.only != "checks":
                time_subject(subject, CASES[name], 2 if arguments.tiny else sys.maxsize)
    if failed_names:
        print(f"Errors of at least {TOLERANCE:g} in: {', '.join(failed_names)}", file=sys.stderr)
    return int(bool(failed_names))


if __name__ == "__main__":
    sys.exit(main())
