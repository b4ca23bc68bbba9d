"""Measures the peak memory of patching, erasure, layer similarity and autoencoder training at two numbers of series.

    OMP_NUM_THREADS=1 ./run python benchmarks/mechanisms_memory.py [CALL ...]

Each call runs in a process of its own. Patching runs on TTM's fast path. The other calls run a one-block network whose
activations are 16 times as large as its input, so that retaining them would show. The autoencoder's shuffle buffer is
reduced to 8 MB, so that both sizes exceed it, and `start` replaces its detection of overlapping windows.
This benchmark uses the study's Python API, so it needs Python 3.15.
"""

import resource
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import torch
from quantiles import print_row
from torch import Tensor, nn

from dynaprobe import compare_layers, fit_eraser, load_model, patch_activations, torch_model, train_sae
from dynaprobe.analysis.representations import token_stream
from dynaprobe.core.arrays import Array
from dynaprobe.models.model import Model

PATCH_LENGTH, WIDTH, BUFFER_VALUES = 4, 128, 1 << 21


class PatchNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.block = nn.Sequential(nn.Linear(PATCH_LENGTH, WIDTH), nn.Tanh())

    def forward(self, context: Tensor, horizon: int) -> Tensor:
        return self.block(context.unflatten(1, (-1, PATCH_LENGTH))).mean(1)[:, :horizon]


def build_wide_model() -> Model:
    torch.manual_seed(0)
    network = PatchNetwork()
    return torch_model(network, {"block": network.block}, network)


# By name: the model's builder, the context length, the numbers of series, and the call.
CASES: dict[str, tuple[Callable[[], Model], int, tuple[int, int], Callable[[Model, Array], object]]] = {
    "patch_activations": (
        lambda: load_model("ttm-r2", "cpu").require_layers(),
        512,
        (1024, 4096),
        lambda model, x: patch_activations(model, x[::-1], x, sites=model.layers[-2:]),
    ),
    "fit_eraser": (
        build_wide_model,
        64,
        (4096, 16384),
        lambda model, x: fit_eraser(model, x, x[:, 0], site="block"),
    ),
    "compare_layers": (build_wide_model, 64, (4096, 16384), lambda model, x: compare_layers(model, model, x)),
    "train_sae": (
        build_wide_model,
        64,
        (4096, 16384),
        lambda model, x: train_sae(
            model, x, start=x.shape[1] * np.arange(len(x)), site="block", feature_count=128, step_count=100
        ),
    ),
}


def measure_megabytes(name: str, series_count: int) -> tuple[float, float, float]:
    """Return the peak resident memory of the call, the size of its input, and that of all blocks' activations."""
    build_model, context_length, _, run_analysis = CASES[name]
    model, x = build_model(), np.random.default_rng(0).normal(size=(series_count, context_length))
    token_stream.MAX_BUFFER_VALUES = BUFFER_VALUES
    run_analysis(model, x)
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    activation_bytes = series_count * sum(array.nbytes for array in model.run_with_cache(x[:1])[1].values())
    return peak_bytes / 1e6, x.nbytes / 1e6, activation_bytes / 1e6


def main() -> None:
    header = ["Call", "Series", "Peak, MB", "Input, MB", "All activations, MB"]
    print_row(header)
    print_row(["---"] * len(header))
    context = get_context("forkserver")
    context.set_forkserver_preload(
        ["__main__", "dynaprobe.studies.mechanisms.api", "dynaprobe.models.families.ttm"]
    )
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as executor:
        for name in sys.argv[1:] or CASES:
            for count in CASES[name][2]:
                sizes = executor.submit(measure_megabytes, name, count).result()
                print_row([name, str(count), *(f"{size:.0f}" for size in sizes)])


if __name__ == "__main__":
    main()
