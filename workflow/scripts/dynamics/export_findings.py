from dynaprobe.core.store import replace_atomically
from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.dynamics.tables.findings import format_findings_csv

with run_job(snakemake) as job, replace_atomically(job.output) as path:
    path.write_text(format_findings_csv(job.load_input("table")), encoding="utf-8", newline="")
