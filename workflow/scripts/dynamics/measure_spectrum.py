from dynaprobe.analysis.response.spectrum import compute_spectrum
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    job.write_output(compute_spectrum(job.load_model(), **job.options))
