from dynaprobe.analysis.steering.inversion import Discovery
from dynaprobe.analysis.steering.profile import profile_layers
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    discovery, model = Discovery(job.open_inputs("directions")), job.load_model(with_layers=True)
    job.write_output(profile_layers(model, job.open_input("series"), discovery, **job.options))
