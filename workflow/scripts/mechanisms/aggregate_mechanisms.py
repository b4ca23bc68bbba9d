from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.mechanisms.tables import stack_results

with run_job(snakemake) as job:
    results = {model: job.open_path(path).load() for model, path in job.params.layout.items()}
    # The table names each model's checkpoint, and its numbers of pairs are the settings before `pair_fractions`.
    job.attrs.clear()
    job.settings |= job.params.settings
    job.write_output(stack_results(results))
