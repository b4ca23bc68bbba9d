from functools import cache

from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.expansion.tables import aggregate_comparisons

with run_job(snakemake) as job:
    # Several tasks read the same features file.
    open_cached = cache(job.open_path)
    files = {
        model: {task: list(map(open_cached, paths)) for task, paths in tasks.items()}
        for model, tasks in job.params.paths.items()
    }
    job.attrs.clear()
    job.write_output(
        aggregate_comparisons(files, stack_encoders=snakemake.wildcards.study_table.endswith("encoders"))
    )
