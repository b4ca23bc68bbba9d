from dynaprobe.analysis.steering.diagnostics import diagnose_edits
from dynaprobe.analysis.steering.inversion import Discovery
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    discovery, model = Discovery(job.open_inputs("directions")), job.load_model(with_layers=True)
    job.write_output(
        diagnose_edits(model, job.open_input("series"), discovery, job.load_input("edits"), **job.options)
    )
