from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.explanation.events import EventDesign
from dynaprobe.studies.explanation.response import measure_event_response

with run_job(snakemake) as job:
    sizes = {name: job.options.pop(name) for name in ("window_count", "probe_window_count", "draws")}
    design = EventDesign.from_series(job.load_input("series")["value"], **job.options)
    job.write_output(measure_event_response(job.load_model(), design, **sizes))
