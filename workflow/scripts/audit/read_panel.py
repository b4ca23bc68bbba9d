from dynaprobe.pipeline.job import run_job
from dynaprobe.series.fetching import load_panel

with run_job(snakemake) as job:
    path = job.params.dataset["path"] or snakemake.input[0]
    job.write_output(load_panel(path, job.params.dataset["public_name"], **job.options).to_dataset())
