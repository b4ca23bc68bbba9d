from dynaprobe.pipeline.job import run_job
from dynaprobe.series.fetching import load_dataset

with run_job(snakemake) as job:
    path = job.params.dataset["path"] or snakemake.input[0]
    series = load_dataset(path, job.params.dataset["public_name"], **job.options)
    job.write_output(series.assign_attrs(long_name="value of the series").to_dataset(name="value"))
