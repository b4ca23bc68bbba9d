from dynaprobe.analysis.steering.inversion import invert_discovery
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    model, rows = (
        job.load_model(with_layers=True).require_forecast(),
        slice(int(snakemake.wildcards.start), int(snakemake.wildcards.stop)),
    )
    job.write_output(invert_discovery(model, job.open_input("series"), rows, **job.options))
