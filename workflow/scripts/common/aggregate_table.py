from dynaprobe.laws.catalogue import find_law
from dynaprobe.pipeline.job import run_job
from dynaprobe.tables import build_table
from dynaprobe.tables.results import Results

with run_job(snakemake) as job:
    gathered = job.params.gathered
    files = {(kind, model, source): job.open_path(path) for kind, model, source, path in gathered["files"]}
    results = Results(files, gathered["models"], list(map(find_law, gathered["laws"])), gathered["datasets"])
    # The table names each model's checkpoint, so it inherits no single one.
    job.attrs.clear()
    job.write_output(build_table(snakemake.wildcards.table, results, **job.options))
