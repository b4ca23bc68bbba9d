from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.shifts.real_dataset import build_real_dataset

with run_job(snakemake) as job:
    job.write_output(build_real_dataset(job.load_input("series")["value"], **job.params.spec, **job.options))
