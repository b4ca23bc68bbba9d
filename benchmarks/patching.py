"""Times an exact layer-by-token patching map beside nnsight and tsfm-lens.

    ./run python benchmarks/patching.py [MODEL ...] [--pair-count 2] [--device cuda]

dynaprobe computes the entire map. A peer runs one full upstream pass per cell, so one cell is timed at each batch
size, and the fastest time per series is multiplied by the number of cells and pairs. Run it on an idle machine.
"""

import argparse
import time

import numpy as np
from patching_peers import LENS_ADAPTERS, run_in_peer_process, time_peers
from quantiles import print_row

from dynaprobe.analysis.patching.api import patch_activations
from dynaprobe.core.arrays import Array
from dynaprobe.models.loading import load_model

CONTEXT, HORIZON = 512, 64
CPU_BATCH_SIZES, GPU_BATCH_SIZES = (4, 16, 48), (64, 256, 1024)


def generate_pairs(count: int) -> tuple[Array, Array]:
    """Return standardized noisy sinusoids, whose frequency is 20% higher in the source."""
    rng = np.random.default_rng(0)
    angles, noise = (
        rng.uniform(0.1, 0.3, (count, 1)) * np.arange(CONTEXT),
        rng.normal(0, 0.1, (count, CONTEXT)),
    )
    series = np.sin([1.2 * angles, angles]) + noise
    source, target = (series - series.mean(-1, keepdims=True)) / series.std(-1, keepdims=True)
    return source, target


def compare_model(name: str, options: argparse.Namespace) -> None:
    """Print one row per peer."""
    model, pairs = load_model(name, options.device).require_layers(), generate_pairs(options.pair_count)
    clock, last_layer = getattr(time, options.clock), model.layers[-1]
    patch_activations(model, *pairs, HORIZON, sites=last_layer)  # Packs the weights.
    start = clock()
    recovery = patch_activations(model, *pairs, HORIZON)["recovery"]
    seconds, cell_count = clock() - start, int(recovery.count())
    layer = model.layers[2]
    token = int(abs(recovery.sel(layer=layer)).argmax("token"))
    batch_sizes = options.batch_sizes or (GPU_BATCH_SIZES if model.device.type == "cuda" else CPU_BATCH_SIZES)
    arguments = name, options.device, pairs, HORIZON, (layer, token), batch_sizes, options.clock
    for peer, (peer_recovery, series_seconds) in run_in_peer_process(time_peers, *arguments).items():
        batch_size = min(series_seconds, key=series_seconds.__getitem__)
        peer_seconds = series_seconds[batch_size] * cell_count * options.pair_count
        error = abs(peer_recovery - float(recovery.sel(layer=layer, token=token)))
        times = [
            f"{seconds:.2f}",
            peer,
            str(batch_size),
            f"{peer_seconds:.2f}",
            f"{peer_seconds / seconds:.1f}×",
        ]
        print_row([name, str(cell_count), *times, f"{error:.0e}"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("models", nargs="*", choices=list(LENS_ADAPTERS))
    parser.add_argument("--pair-count", type=int, default=2)
    parser.add_argument("--batch-sizes", type=int, nargs="+", help="the batch sizes that the peers try")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--clock", default="perf_counter", choices=["perf_counter", "process_time"])
    options = parser.parse_args()
    header = [
        "Model",
        "Cells",
        "dynaprobe, s",
        "Peer",
        "Best batch",
        "Peer, s",
        "Speedup",
        "Difference in one cell",
    ]
    print_row(header)
    print_row(["---"] * len(header))
    for name in options.models or LENS_ADAPTERS:
        compare_model(name, options)


if __name__ == "__main__":
    main()
