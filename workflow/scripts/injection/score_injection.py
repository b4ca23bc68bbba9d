from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.common.injected_responses import score_injected_pairs

with run_job(snakemake) as job:
    job.write_output(
        score_injected_pairs(job.load_input("forecasts"), job.load_input("series"), **job.options)
    )
