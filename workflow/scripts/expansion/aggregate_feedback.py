from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.expansion.tables import aggregate_feedback

with run_job(snakemake) as job:
    ((encoder, paths),) = job.params.paths.items()
    files = {task: job.open_path(path).load() for task, path in paths.items()}
    job.attrs.clear()
    job.write_output(aggregate_feedback(files, encoder))
