from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.explanation.tables import build_response_table

with run_job(snakemake) as job:
    responses = {
        dataset: {model: job.open_path(path).load() for model, path in paths.items()}
        for dataset, paths in job.params.layout.items()
    }
    # The table names each model's checkpoint, so it inherits none.
    job.attrs.clear()
    job.write_output(build_response_table(responses))
