from dynaprobe.analysis.backtest.scoring import score_backtest
from dynaprobe.pipeline.job import run_job
from dynaprobe.series.panel import Panel

with run_job(snakemake) as job:
    panel, plan = Panel.from_dataset(job.open_input("panel")), job.load_input("plan")
    forecasts, sensitivities = (
        {model: list(map(job.open_path, paths)) for model, paths in job.params.files[kind].items()}
        for kind in ("forecasts", "sensitivities")
    )
    # The scores have a revision per model, so they must not inherit the attributes of one input.
    job.attrs.clear()
    job.write_output(score_backtest(panel, plan, forecasts, sensitivities=sensitivities, **job.options))
