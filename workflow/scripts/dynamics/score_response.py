from dynaprobe.analysis.response.normalized import score_response
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    result = score_response(
        job.load_input("forecasts"), job.load_input("series"), job.load_input("reference"), **job.options
    )
    job.write_output(result.assign_attrs(forecast_method="forecast"))
