from pathlib import Path

from dynaprobe.pipeline.job import run_job
from dynaprobe.series.activity import download_archive

with run_job(snakemake) as job:
    download_archive(Path(job.output))
