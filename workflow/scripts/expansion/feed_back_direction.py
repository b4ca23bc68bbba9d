from dynaprobe.core.store import unpack_layers
from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.expansion.feedback import measure_feedback
from dynaprobe.studies.expansion.task_builders import build_seeded_tasks

with run_job(snakemake) as job:
    dataset = job.load_input("dataset")
    features = unpack_layers(job.open_input("features"), "features")
    tasks = build_seeded_tasks(
        dataset, snakemake.wildcards.task, job.options["seed"], job.options.pop("seeds")
    )
    job.write_output(measure_feedback(dataset, features, tasks, **job.options))
