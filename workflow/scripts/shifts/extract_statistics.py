from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.shifts.baselines import extract_baseline_features

with run_job(snakemake) as job:
    job.write_output(extract_baseline_features(job.load_input("dataset")))
