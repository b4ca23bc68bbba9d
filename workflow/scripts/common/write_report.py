from dynaprobe.pipeline.job import run_job
from dynaprobe.report.page import write_report
from dynaprobe.report.sources import CurrentRun

with run_job(snakemake) as job:
    write_report(job.output, CurrentRun(**job.params.current))
