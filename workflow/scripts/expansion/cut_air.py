from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.expansion.air_quality import build_air_quality_dataset

with run_job(snakemake) as job:
    files = zip(job.options.pop("stations"), job.open_inputs("stations"), strict=True)
    stations = {name: file["value"].load() for name, file in files}
    shortcut = snakemake.wildcards.origin.endswith("shortcut")
    job.write_output(build_air_quality_dataset(stations, shortcut=shortcut, **job.options))
