from dynaprobe.analysis.probing.accessibility import probe_parameters
from dynaprobe.core.store import unpack_layers
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    features = unpack_layers(job.open_input("features"), "features")
    job.write_output(
        probe_parameters(features, job.open_input("series"), job.load_input("reference"), **job.options)
    )
