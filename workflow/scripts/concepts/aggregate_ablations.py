from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.concepts.tables import build_ablation_table

with run_job(snakemake) as job:
    table = build_ablation_table(job.params.runs, [scores.load() for scores in job.open_inputs("scores")])
    job.write_output(table.assign_attrs(station=job.params.station))
