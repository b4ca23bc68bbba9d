"""Times `explain_forecast` for Chronos-2 with 3 covariates and 4 segments, beside the upstream pipeline.

    ./run python benchmarks/shapley.py [--device cuda] [--context 2048]

dynaprobe's time is that of one entire call, with the band and the integrated gradients. Upstream's time for a coalition
depends only on its number of covariates, so each number is timed on a few coalitions, and the times are summed over
the 120 coalitions that need a forecast. Captum calls the same pipeline at least once for each of them, so the batched
row is a lower bound on its time. Run this on an idle machine.
"""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import torch
from quantiles import count_flop, generate_series, measure_multiply_rate, measure_seconds, print_row
from upstream_quantiles import Panel, QuantileCall, load_chronos

from dynaprobe.analysis.attribution.coalitions import CoalitionGame, split_segments
from dynaprobe.analysis.attribution.inputs import ForecastInputs, extract_forecast_inputs
from dynaprobe.core.machine import get_peak_megabytes
from dynaprobe.models.checkpoints import find_checkpoint
from dynaprobe.models.loading import load_model
from dynaprobe.models.precision import enforce_float32
from dynaprobe.series.io.reading import read_panel
from dynaprobe.studies.explanation.api import explain_forecast

MODEL, HORIZON, SEGMENT_COUNT = "chronos-2", 24, 4
COVARIATES = ("a", "b", "c")
SEGMENT_SUBSET_COUNT = 2**SEGMENT_COUNT - 1
# On a CPU, larger batches are slower, because upstream's group attention is quadratic in the batch size.
BATCH_SIZES = {"cpu": (1, 3, 5), "cuda": (1, 5, 15)}
# The sampled coalitions have 2 of the 4 segments. The mean over all coalitions is 2.13, so FLOP are undercounted.
SAMPLED_SEGMENTS = (False, True, False, True)


def build_upstream_panel(inputs: ForecastInputs, covariate_count: int, series_count: int) -> Panel:
    """Return copies of the coalition of `SAMPLED_SEGMENTS` and the first `covariate_count` covariates."""
    is_present = np.repeat(SAMPLED_SEGMENTS, np.diff(split_segments(inputs.context, SEGMENT_COUNT)))
    covariates = np.array([item.values for item in inputs.covariates[:covariate_count]])
    return Panel(
        [np.where(is_present, inputs.history, np.nan)] * series_count,
        HORIZON,
        (0.5,),
        known_covariates=[covariates] * series_count if covariate_count else None,
    )


def time_upstream(
    predict: QuantileCall, inputs: ForecastInputs, batch_sizes: tuple[int, ...], clock: Callable[[], float]
) -> tuple[float, float]:
    """Return the seconds for all coalitions with one call each, and with each covariate count's best batch size."""
    single_seconds = batched_seconds = 0.0
    for count in range(len(COVARIATES) + 1):
        seconds = [
            measure_seconds(partial(predict, build_upstream_panel(inputs, count, size), size), clock) / size
            for size in batch_sizes
        ]
        coalition_count = math.comb(len(COVARIATES), count) * SEGMENT_SUBSET_COUNT
        single_seconds += coalition_count * seconds[0]
        batched_seconds += coalition_count * min(seconds)
    return single_seconds, batched_seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cpu", help="the device of both sides")
    parser.add_argument("--context", type=int, default=2048, help="the number of steps of history")
    parser.add_argument(
        "--process-time", action="store_true", help="measure CPU time, for one thread on a busy machine"
    )
    arguments = parser.parse_args()
    device, context = torch.device(arguments.device), arguments.context
    clock = time.process_time if arguments.process_time else time.perf_counter
    rng, length = np.random.default_rng(0), context + HORIZON
    columns = {name: generate_series(length, rng) for name in ("y", *COVARIATES)}
    table = pd.DataFrame(columns, pd.date_range("2026", periods=length, freq="h"))
    panel = read_panel(table, target="y", known_covariates=COVARIATES)
    inputs = extract_forecast_inputs(panel, horizon=HORIZON, context=context)
    model = load_model(MODEL, arguments.device)
    explain = partial(explain_forecast, model, panel, horizon=HORIZON, context=context)

    explain(segment_count=1)
    small_peak = get_peak_megabytes()
    seconds = measure_seconds(partial(explain, segment_count=SEGMENT_COUNT), clock)
    large_peak = get_peak_megabytes()

    game = CoalitionGame(model, inputs, split_segments(context, SEGMENT_COUNT))
    predict = load_chronos(find_checkpoint(MODEL)[0].directory, arguments.device)
    flop = upstream_flop = error = 0.0
    with enforce_float32(device):
        for count in range(len(COVARIATES) + 1):
            coalition = np.r_[SAMPLED_SEGMENTS, np.arange(len(COVARIATES)) < count]
            actual, coalition_flop = count_flop(partial(game.forecast_coalitions, coalition[None]))
            expected, call_flop = count_flop(partial(predict, build_upstream_panel(inputs, count, 1), 1))
            coalition_count = math.comb(len(COVARIATES), count) * SEGMENT_SUBSET_COUNT
            flop += coalition_count * coalition_flop
            upstream_flop += coalition_count * call_flop
            error = max(error, np.abs(actual - expected[..., 0]).max() / inputs.history.std())
        single_seconds, batched_seconds = time_upstream(predict, inputs, BATCH_SIZES[device.type], clock)
        rate = measure_multiply_rate(device, clock)

    print(f"{device}, {torch.get_num_threads()} CPU threads; multiply rate {rate / 1e9:.0f} GFLOP/s\n")
    print_row(["method", "seconds", "dynaprobe's speed-up", "TFLOP", "fraction of multiply rate"])
    print_row(["---"] * 5)
    for label, method_seconds, method_flop in (
        ("explain_forecast", seconds, flop),
        ("one upstream call per coalition", single_seconds, upstream_flop),
        ("upstream at its best batch size", batched_seconds, upstream_flop),
    ):
        cells = f"{method_seconds:.3g}", f"{method_seconds / seconds:.2f}×", f"{method_flop / 1e12:.2f}"
        print_row([label, *cells, f"{method_flop / method_seconds / rate:.0%}"])
    print(f"\nLargest difference from upstream: {error:.0e} standard deviations.")
    print(f"Peak host memory: {small_peak:,.0f} MB with 16 coalitions, and {large_peak:,.0f} MB with 128.")


if __name__ == "__main__":
    main()
