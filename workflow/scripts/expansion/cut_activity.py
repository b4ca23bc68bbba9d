from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.expansion.activity import build_activity_dataset

with run_job(snakemake) as job:
    shortcut = snakemake.wildcards.origin.endswith("shortcut")
    job.write_output(build_activity_dataset(job.load_input("readings"), shortcut=shortcut, **job.options))
