from dynaprobe.pipeline.job import run_job
from dynaprobe.series.panel import Panel
from dynaprobe.studies.audit.injection import build_audit_pairs

with run_job(snakemake) as job:
    panel, plan = Panel.from_dataset(job.open_input("panel")), job.load_input("plan")
    job.write_output(build_audit_pairs(panel, plan, job.params.split_rows, **job.options))
