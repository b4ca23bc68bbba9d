from dynaprobe.analysis.backtest.sensitivity import measure_covariate_importance
from dynaprobe.pipeline.job import run_job
from dynaprobe.series.panel import Panel

with run_job(snakemake) as job:
    panel, plan = Panel.from_dataset(job.open_input("panel")), job.load_input("plan")
    job.write_output(measure_covariate_importance(job.load_model(), panel, plan, **job.options))
