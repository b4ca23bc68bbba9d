"""Times `read_panel` on an M5-sized Parquet file beside pandas' own read and pivot, and the refusal of oversized files.

    ./run python benchmarks/reading.py [--series 30000] [--days 1900]

Each measurement runs in a new process, on one thread, and reports CPU seconds without imports and peak memory.
"""

import argparse
import gzip
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.series.io.options import MAX_VALUE_COUNT
from dynaprobe.series.io.reading import read_panel, read_series

ROWS_PER_GROUP = 1_000_000
OVERSIZED_COLUMN_COUNT = 10


def write_panel(path: Path, series_count: int, day_count: int, by_time: bool) -> None:
    """Write a long table of daily counts, sorted by time or by series."""
    random, row_count = np.random.default_rng(0), series_count * day_count
    names = pa.array([f"FOODS_{index // 10:04}_CA_{index % 10}" for index in range(series_count)])
    days = pd.date_range("2011-01-29", periods=day_count).to_numpy()
    schema = pa.schema({"unique_id": pa.string(), "ds": pa.from_numpy_dtype(days.dtype), "y": pa.float64()})
    with pq.ParquetWriter(path, schema) as writer:
        for first in range(0, row_count, ROWS_PER_GROUP):
            rows = np.arange(first, min(first + ROWS_PER_GROUP, row_count))
            series, day = np.divmod(rows, series_count)[::-1] if by_time else np.divmod(rows, day_count)
            writer.write_table(
                pa.table([names.take(series), days[day], random.poisson(1, len(rows))], schema=schema)
            )


def write_oversized_parquet(path: Path) -> None:
    """Write too many numbers, stored as strings."""
    table = pa.table(
        {f"c{index}": pa.repeat("1.5", ROWS_PER_GROUP) for index in range(OVERSIZED_COLUMN_COUNT)}
    )
    with pq.ParquetWriter(path, table.schema) as writer:
        for _ in range(MAX_VALUE_COUNT // (ROWS_PER_GROUP * OVERSIZED_COLUMN_COUNT) + 1):
            writer.write_table(table)


def write_oversized_gzip(path: Path) -> None:
    """Write too many numbers, after first rows that are mostly NA."""
    header = ",".join(f"c{index}" for index in range(OVERSIZED_COLUMN_COUNT)) + "\n"
    start = header + ("1" + ",NA" * (OVERSIZED_COLUMN_COUNT - 1) + "\n") * 1000
    member = gzip.compress((",".join(["1.5"] * OVERSIZED_COLUMN_COUNT) + "\n").encode() * ROWS_PER_GROUP)
    path.write_bytes(
        gzip.compress(start.encode())
        + member * (MAX_VALUE_COUNT // (ROWS_PER_GROUP * OVERSIZED_COLUMN_COUNT) + 1)
    )


def pivot_with_pandas(path: Path) -> pd.DataFrame:
    return pd.read_parquet(path).pivot(index="ds", columns="unique_id", values="y")


def expect_refusal(path: Path) -> None:
    try:
        read_panel(path)
    except DynaprobeError as error:
        if "limit" in str(error):
            return
        raise
    raise RuntimeError(f"{path.name} was read, although it exceeds the limit.")


def _measure(read: Callable[[Path], object], path: Path) -> tuple[float, float]:
    pa.set_cpu_count(1)
    start = time.process_time()
    read(path)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measure_in_subprocess(read: Callable[[Path], object], path: Path) -> tuple[float, float]:
    """Return the CPU seconds and the peak memory, in GiB, of `read(path)`."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as executor:
        return executor.submit(_measure, read, path).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--series", type=int, default=30_000)
    parser.add_argument("--days", type=int, default=1_900)
    arguments = parser.parse_args()
    print("| file | call | CPU seconds | time / pandas' time | peak GiB |\n|---|---|---|---|---|")
    with TemporaryDirectory() as directory:
        path = Path(directory, "panel.parquet")
        for order in ("series", "time"):
            write_panel(path, arguments.series, arguments.days, by_time=order == "time")
            baseline = 0.0
            for read in (pivot_with_pandas, read_panel, read_series):
                seconds, memory = measure_in_subprocess(read, path)
                baseline = baseline or seconds
                print(
                    f"| by {order} | {read.__name__} | {seconds:.1f} | {seconds / baseline:.2f} | {memory:.2f} |",
                    flush=True,
                )
        for name, write in (
            ("strings.parquet", write_oversized_parquet),
            ("na.csv.gz", write_oversized_gzip),
        ):
            write(path := Path(directory, name))
            seconds, memory = measure_in_subprocess(expect_refusal, path)
            print(f"| oversized {name} | refusal | {seconds:.1f} | | {memory:.2f} |", flush=True)


if __name__ == "__main__":
    main()
