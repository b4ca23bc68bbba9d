from dynaprobe.laws.reference import compute_dataset_reference
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    job.write_output(
        compute_dataset_reference(job.load_law(), snakemake.wildcards.purpose, job.load_input("series"))
    )
