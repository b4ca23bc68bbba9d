from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.expansion.simulator import build_simulator_dataset
from dynaprobe.studies.expansion.synthetic import build_synthetic_dataset

with run_job(snakemake) as job:
    generate = (
        build_synthetic_dataset if snakemake.wildcards.origin == "synthetic" else build_simulator_dataset
    )
    job.write_output(generate(**job.options))
