from dynaprobe.analysis.backtest.planning import plan_backtest
from dynaprobe.models.fitted_files import FitRecord
from dynaprobe.pipeline.job import run_job
from dynaprobe.series.panel import Panel

with run_job(snakemake) as job:
    panel = Panel.from_dataset(job.open_input("panel"))
    records = {name: FitRecord(*fields) for name, fields in job.params.fitted_models["by_name"].items()}
    job.write_output(plan_backtest(panel, fit_records=records, **job.params.lengths, **job.options))
