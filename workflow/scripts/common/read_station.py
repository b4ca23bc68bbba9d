from pathlib import Path

from dynaprobe.pipeline.job import run_job
from dynaprobe.series.beijing import load_archived_station, load_station

with run_job(snakemake) as job:
    if job.params.file:
        series = load_station(job.params.file["path"])
    else:
        series = load_archived_station(Path(snakemake.input[0]), snakemake.wildcards.station)
    job.write_output(series.to_dataset(name="value"))
