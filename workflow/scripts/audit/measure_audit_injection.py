from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.audit.injection import measure_audit_injection

with run_job(snakemake) as job:
    pairs = job.load_input("pairs")
    model = job.load_model(frequency=pairs.attrs["frequency"] or None, season=int(pairs.attrs["season"]))
    job.write_output(measure_audit_injection(model, pairs, **job.options))
