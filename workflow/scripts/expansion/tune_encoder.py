from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.expansion.finetuning import fine_tune_encoder
from dynaprobe.studies.expansion.task_builders import build_seeded_tasks

with run_job(snakemake) as job:
    dataset = job.load_input("dataset")
    (task,) = build_seeded_tasks(dataset, snakemake.wildcards.task, job.options["seed"], 1)
    job.write_output(fine_tune_encoder(job.load_model(with_layers=True), dataset, task, **job.options))
