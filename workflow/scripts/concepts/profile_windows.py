from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.concepts.profiles import profile_windows

with run_job(snakemake) as job:
    job.write_output(profile_windows(job.load_input("summaries")))
