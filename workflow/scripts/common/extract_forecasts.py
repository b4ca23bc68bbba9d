from dynaprobe.models.extraction import forecast_pairs
from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.common.injected_forecasts import forecast_injected_pairs

with run_job(snakemake) as job:
    forecast = forecast_injected_pairs if snakemake.wildcards.source.startswith("data/") else forecast_pairs
    job.write_output(forecast(job.load_model(), job.open_input("series")))
