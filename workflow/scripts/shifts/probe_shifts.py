from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.shifts.scores import group_features_by_method, score_shifts

with run_job(snakemake) as job:
    methods = group_features_by_method(job.open_input("features"), job.params.model_name)
    job.write_output(score_shifts(methods, job.open_input("dataset"), **job.options))
