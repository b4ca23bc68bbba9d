from dynaprobe.pipeline.job import run_job
from dynaprobe.series.injection import build_injection_dataset

with run_job(snakemake) as job:
    job.write_output(
        build_injection_dataset(job.load_input("series")["value"], snakemake.wildcards.purpose, **job.options)
    )
