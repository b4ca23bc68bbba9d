from dynaprobe.analysis.probing.accessibility import probe_injection
from dynaprobe.core.store import unpack_layers
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    job.write_output(
        probe_injection(
            unpack_layers(job.open_input("features"), "features"), job.open_input("series"), **job.options
        )
    )
