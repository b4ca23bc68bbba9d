from pathlib import Path

from dynaprobe.pipeline.job import run_job
from dynaprobe.series.datasets import DATASETS
from dynaprobe.series.fetching import download

with run_job(snakemake) as job:
    download(DATASETS[job.params.public_name], Path(job.output))
