from dynaprobe.analysis.probing.decodability import probe_laws
from dynaprobe.core.store import unpack_layers
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    splits = {dataset.attrs["law"]: dataset["split"].values for dataset in job.open_inputs("series")}
    features = {
        law: unpack_layers(law_features, "features")
        for law, law_features in zip(splits, job.open_inputs("features"), strict=True)
    }
    job.write_output(probe_laws(features, splits, **job.options))
