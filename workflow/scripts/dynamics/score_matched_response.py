from dynaprobe.analysis.response.state_matched import measure_state_matched_response
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    job.write_output(
        measure_state_matched_response(job.load_model(), job.load_input("series"), **job.options)
    )
