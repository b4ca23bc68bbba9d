"""Times `run_backtest` beside fev with the upstream pipeline, and measures how it scales with the number of series.

    ./run python benchmarks/backtest.py [CASE ...] [--window-count 20]

Each side's time runs from the table to the scores, without imports and loading the model. `run_backtest` also scores
seasonal naive and computes intervals and calibration, which fev does not. Run it on an idle machine.
"""

import argparse
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import xarray as xr
from fev_backtest import run_fev
from quantiles import count_flop, measure_multiply_rate, print_row

import dynaprobe
from dynaprobe.models.checkpoints import find_checkpoint
from dynaprobe.models.forecaster import Forecaster

CASES = ("epf", "panel", "scaling")
PANEL_SERIES_COUNT = 5000
MIN_PANEL_LENGTH, MAX_PANEL_LENGTH = 60, 200
# The FLOP are counted on at most this many series, and on one window of each.
FLOP_SERIES_COUNT = 250


@dataclass(frozen=True)
class Case:
    """A backtest. `table` has the columns "id", "timestamp" and "target", and its others are known covariates."""

    label: str
    model: str
    table: pd.DataFrame
    horizon: int
    context: int
    season: int
    window_count: int
    upstream_batch_size: int = 1

    @property
    def known_covariates(self) -> list[str]:
        return list(self.table.columns.drop(["id", "timestamp", "target"]))


@dataclass(frozen=True)
class Measurement:
    """The result of one backtest in a process of its own."""

    scores: dict[str, float]
    seconds: float
    peak_gigabytes: float
    flop: float


def build_price_case(window_count: int) -> Case:
    """Return the published Chronos-2 backtest of Nord Pool prices."""
    table = pd.read_csv(
        Path(os.environ.get("DYNAPROBE_DATA_DIR", "data"), "epf-np.csv"), parse_dates=["date"]
    )
    table = (
        table.rename(columns={"date": "timestamp", "OT": "target"}).rename(columns=str.strip).assign(id="NP")
    )
    return Case("epf-np.csv", "chronos-2", table, 24, 8192, 24, window_count, upstream_batch_size=3)


def build_panel_case(series_count: int, model: str = "chronos-bolt-small", window_count: int = 1) -> Case:
    """Return a backtest of daily sales with a weekly cycle, in series of unequal lengths that end on the same day."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(MIN_PANEL_LENGTH, MAX_PANEL_LENGTH + 1, series_count)
    series = np.repeat(np.arange(series_count), lengths)
    days = np.arange(len(series)) - lengths.cumsum()[series]
    rates = rng.lognormal(2, 1, series_count)[series] * (1 + 0.4 * np.sin(2 * np.pi * days / 7 + series))
    table = pd.DataFrame(
        {
            "id": pd.Index([f"item {index}" for index in range(series_count)])[series],
            "timestamp": np.datetime64("2025-01-01", "s") + days * np.timedelta64(1, "D"),
            "target": rng.poisson(rates).astype(float),
        }
    )
    return Case(f"{series_count:,} series", model, table, 14, 512, 7, window_count, upstream_batch_size=128)


def run_case(case: Case, model: Forecaster, table: pd.DataFrame, window_count: int) -> xr.Dataset:
    """Return the backtest of `case` on `table`."""
    settings = {
        "horizon": case.horizon,
        "context": case.context,
        "season": case.season,
        "window_count": window_count,
    }
    return dynaprobe.run_backtest(
        model, table, target="target", known_covariates=case.known_covariates, **settings
    )


def measure_case(case: Case, clock_name: str, needs_flop: bool) -> Measurement:
    """Time one backtest, and then count its FLOP on a part of it."""
    model, clock = dynaprobe.load_model(case.model, "cpu"), getattr(time, clock_name)
    dynaprobe.run_backtest("naive", np.arange(100.0))  # Completes the lazy imports.
    start = clock()
    result = run_case(case, model, case.table, case.window_count)
    seconds, flop = clock() - start, np.nan
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    if needs_flop:
        sample = case.table[case.table["id"].isin(case.table["id"].unique()[:FLOP_SERIES_COUNT])]
        flop = count_flop(partial(run_case, case, model, sample, 1))[1]
        flop *= case.window_count * len(case.table) / len(sample)
    scores = {name: result[name].sel(model=case.model).item() for name in ("mase", "sql")}
    return Measurement(scores, seconds, peak_gigabytes, flop)


def measure_in_process(case: Case, clock_name: str, needs_flop: bool = False) -> Measurement:
    """Run `measure_case` in a new process, whose peak memory is that of this case."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as executor:
        return executor.submit(measure_case, case, clock_name, needs_flop).result()


def compare_with_fev(case: Case, actual: Measurement, clock_name: str, rate: float) -> list[str]:
    """Return the table row of one case."""
    task = {
        "horizon": case.horizon,
        "num_windows": case.window_count,
        "seasonality": case.season,
        "known_dynamic_columns": case.known_covariates,
    }
    expected = run_fev(case.table, find_checkpoint(case.model)[0].directory, task, case.upstream_batch_size)
    return [
        f"{case.model}, {case.label}, window_count={case.window_count}",
        f"{actual.seconds:.1f}",
        f"{expected[clock_name]:.1f}",
        f"**{expected[clock_name] / actual.seconds:.2f}×**",
        f"{actual.flop / actual.seconds / rate:.0%}",
        *(f"{score:.6f} ({expected[name]:.6f})" for name, score in actual.scores.items()),
    ]


def print_header(*columns: str) -> None:
    print()
    print_row(columns)
    print_row(["---"] * len(columns))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", choices=CASES, help="default: all")
    parser.add_argument(
        "--window-count", type=int, default=2, help="of the case epf; the published scores use 20"
    )
    parser.add_argument(
        "--process-time", action="store_true", help="measure CPU time, for one thread on a busy machine"
    )
    arguments = parser.parse_args()
    names, clock_name = arguments.cases or CASES, "process_time" if arguments.process_time else "perf_counter"
    rate = measure_multiply_rate(torch.device("cpu"), getattr(time, clock_name))
    print(f"{torch.get_num_threads()} CPU threads; multiply rate {rate / 1e9:.0f} GFLOP/s")

    builders = {
        "epf": partial(build_price_case, arguments.window_count),
        "panel": partial(build_panel_case, PANEL_SERIES_COUNT),
    }
    measurements: dict[tuple[str, str], Measurement] = {}
    print_header(
        "case", "seconds", "fev seconds", "speed-up", "fraction of multiply rate", "MASE (fev)", "SQL (fev)"
    )
    for case in (build_case() for name, build_case in builders.items() if name in names):
        actual = measurements[case.model, case.label] = measure_in_process(case, clock_name, needs_flop=True)
        print_row(compare_with_fev(case, actual, clock_name, rate))
    if "scaling" not in names:
        return
    print_header("model", "windows per series", "series", "seconds", "time ratio", "peak GB")
    # Seasonal naive takes almost no time, so its row measures the reading, planning and scoring.
    for model, window_count, series_count in ("chronos-bolt-small", 1, 500), ("seasonal-naive", 3, 5000):
        cases = [build_panel_case(count, model, window_count) for count in (series_count, 10 * series_count)]
        small, large = (
            measurements.get((model, case.label)) or measure_in_process(case, clock_name) for case in cases
        )
        print_row(
            [
                model,
                str(window_count),
                f"{series_count:,} → {10 * series_count:,}",
                f"{small.seconds:.1f} → {large.seconds:.1f}",
                f"**{large.seconds / small.seconds:.1f}×**",
                f"{small.peak_gigabytes:.2f} → {large.peak_gigabytes:.2f}",
            ]
        )


if __name__ == "__main__":
    main()
