from pathlib import Path

from dynaprobe.pipeline.job import run_job
from dynaprobe.series.activity import load_archive_trials, load_directory_trials, read_trials

with run_job(snakemake) as job:
    directory = job.params.directory
    job.write_output(
        read_trials(
            load_directory_trials(directory["path"])
            if directory
            else load_archive_trials(Path(snakemake.input[0]))
        )
    )
