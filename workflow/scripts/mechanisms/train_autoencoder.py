from pathlib import Path

from dynaprobe.analysis.representations.site_autoencoder import fit_site_autoencoder
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    # Snakemake requires every output, so this file stays empty for a model without layers.
    Path(snakemake.output.weights).touch()
    autoencoder = fit_site_autoencoder(
        job.load_model(with_layers=True), job.load_input("series"), **job.options
    )
    autoencoder.save(snakemake.output.weights)
    job.write_output(autoencoder.scores)
