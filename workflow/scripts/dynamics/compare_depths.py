from dynaprobe.analysis.steering.depth import compare_depths
from dynaprobe.analysis.steering.inversion import Discovery
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    discovery, model = Discovery(job.open_inputs("directions")), job.load_model(with_layers=True)
    job.write_output(compare_depths(model, job.open_input("series"), discovery, **job.options))
