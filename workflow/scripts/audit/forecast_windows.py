from dynaprobe.analysis.backtest.forecasting import forecast_windows
from dynaprobe.pipeline.job import run_job
from dynaprobe.series.panel import Panel

with run_job(snakemake) as job:
    panel, plan = Panel.from_dataset(job.open_input("panel")), job.load_input("plan")
    chunk_index = int(snakemake.wildcards.chunk)
    job.write_output(forecast_windows(job.load_model(), panel, plan, chunk_index, job.params.chunk_count))
