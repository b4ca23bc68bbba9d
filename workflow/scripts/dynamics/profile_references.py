from dynaprobe.analysis.steering.null_profile import profile_references
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    job.write_output(profile_references(job.open_input("series"), **job.options))
