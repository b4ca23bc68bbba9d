"""Scores an upstream Chronos pipeline with fev, the reference for `run_backtest`.

fev needs an older `datasets`, so `run_fev` starts this file in a process that has the packages of envs/fev.txt.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from dynaprobe.models.environments import install_environment

METRICS = ("MASE", "SQL", "WQL", "MAE", "MSE")
DECILES = [level / 10 for level in range(1, 10)]


def run_fev(
    table: pd.DataFrame, checkpoint: Path, task: Mapping[str, object], batch_size: int
) -> dict[str, float]:
    """Return fev's `METRICS` in lower case, and its "perf_counter" and "process_time" seconds after loading the model.

    Args:
        table: A long table with the columns "id" and "timestamp".
        checkpoint: The directory of a Chronos checkpoint.
        task: Arguments of `fev.Task`.
        batch_size: The batch size of the upstream pipeline.
    """
    with tempfile.TemporaryDirectory() as directory:
        table.to_parquet(path := Path(directory, "table.parquet"))
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(install_environment("fev")), *sys.path]),
            "HF_DATASETS_CACHE": directory,
            "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
            "HF_HUB_OFFLINE": "1",
        }
        arguments = [str(checkpoint), json.dumps({"dataset_path": str(path), **task}), str(batch_size)]
        process = subprocess.run(
            [sys.executable, __file__, *arguments],
            env=environment,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        )
    return json.loads(process.stdout.splitlines()[-1])


def main() -> None:
    import fev
    from chronos import BaseChronosPipeline

    checkpoint, task_arguments, batch_size = sys.argv[1:]
    pipeline = BaseChronosPipeline.from_pretrained(checkpoint)
    starts = {clock: clock() for clock in (time.perf_counter, time.process_time)}
    task = fev.Task(
        **json.loads(task_arguments),
        eval_metric=METRICS[0],
        extra_metrics=list(METRICS[1:]),
        quantile_levels=DECILES,
    )
    task.load_full_dataset(num_proc=1)
    summary = task.evaluation_summary(pipeline.predict_fev(task, int(batch_size))[0], model_name="upstream")
    seconds = {clock.__name__: clock() - start for clock, start in starts.items()}
    print(json.dumps({name.lower(): summary[name] for name in METRICS} | seconds))


if __name__ == "__main__":
    main()
