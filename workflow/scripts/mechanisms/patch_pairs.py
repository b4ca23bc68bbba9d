from dynaprobe.analysis.patching.api import patch_law
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    job.options["pair_count"] = job.options.pop("patching_pair_count")
    model = job.load_model(with_layers=True)
    job.write_output(patch_law(model, job.load_law(), snakemake.wildcards.parameter, **job.options))
