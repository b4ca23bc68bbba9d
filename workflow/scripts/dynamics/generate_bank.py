from dynaprobe.laws.banks import generate_law_dataset
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    job.write_output(generate_law_dataset(job.load_law(), snakemake.wildcards.purpose, **job.options))
