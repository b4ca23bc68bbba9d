from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.shifts.datasets import generate_simulated_dataset

with run_job(snakemake) as job:
    job.write_output(
        generate_simulated_dataset(snakemake.wildcards.experiment, **job.params.spec, **job.options)
    )
