from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.shifts.tables import ProbeResults, build_real_table, build_simulated_table

with run_job(snakemake) as job:
    layout = job.params.layout
    files = {(experiment, reader): job.open_path(path).load() for experiment, reader, path in layout["files"]}
    examples = {experiment: job.open_path(path) for experiment, path in layout["examples"].items()}
    results = ProbeResults(files, layout["models"], layout["exclusion_reasons"])
    # The table names each model's checkpoint, so it inherits none. `shifts.horizon` is not a user setting.
    job.attrs.clear()
    job.settings.pop("shifts.horizon", None)
    if layout["datasets"]:
        job.write_output(build_real_table(results, layout["datasets"], job.options["length"]))
    else:
        job.write_output(
            build_simulated_table(
                results, layout["analyses"], examples.__getitem__, job.options["length"], layout["lengths"]
            )
        )
