from dynaprobe.analysis.probing.raw_features import raw_features
from dynaprobe.core.store import pack_layers
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    context = job.load_input("bank")["context"]
    features = {"raw series": raw_features(context.values)}
    job.write_output(pack_layers("features", "statistics of the", context.dims[:-1], features))
