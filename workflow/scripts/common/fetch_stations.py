from pathlib import Path

from dynaprobe.pipeline.job import run_job
from dynaprobe.series.beijing import ARCHIVE
from dynaprobe.series.fetching import download

with run_job(snakemake) as job:
    download(ARCHIVE, Path(job.output))
