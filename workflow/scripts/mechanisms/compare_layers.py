from dynaprobe.analysis.representations.similarity import compare_features
from dynaprobe.core.store import unpack_layers
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    # The result inherits the checkpoint of the input that is opened last.
    other_file, file = job.open_input("other_features"), job.open_input("features")
    result = compare_features(
        lambda rows: {
            layer: values[rows].values for layer, values in unpack_layers(file, "features").items()
        },
        lambda rows: {
            layer: values[rows].values for layer, values in unpack_layers(other_file, "features").items()
        },
        file.sizes["series"],
    )
    job.write_output(result.assign_attrs(other_model=job.params.other_model))
