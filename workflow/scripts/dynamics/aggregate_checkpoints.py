from dynaprobe.laws.catalogue import find_law
from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.dynamics.tables.checkpoint_sweep import build_checkpoint_sweep_table
from dynaprobe.tables.results import Results

with run_job(snakemake) as job:
    layout = job.params.layout
    files = {(kind, model, source): job.open_path(path) for kind, model, source, path in layout["files"]}
    results = Results(files, layout["models"], list(map(find_law, layout["laws"])))
    # The table has a checkpoint per step, so it must not inherit the attributes of one input.
    job.attrs.clear()
    job.write_output(build_checkpoint_sweep_table(results, layout["steps"]))
