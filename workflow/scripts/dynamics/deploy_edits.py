from dynaprobe.analysis.steering.deployment import deploy_edits
from dynaprobe.analysis.steering.inversion import Discovery
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    discovery, model = Discovery(job.open_inputs("directions")), job.load_model(with_layers=True)
    result, _ = deploy_edits(
        model, job.open_input("series"), discovery, job.load_input("reference"), **job.options
    )
    job.write_output(result)
