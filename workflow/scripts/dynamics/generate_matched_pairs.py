from dynaprobe.laws.state_matching import generate_state_matched_pairs
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    job.write_output(generate_state_matched_pairs(job.load_law(), **job.options))
