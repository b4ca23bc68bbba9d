from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.concepts.case_windows import load_case_windows
from dynaprobe.studies.concepts.zero_shot import score_zero_shot

with run_job(snakemake) as job:
    (windows,) = load_case_windows(
        job.load_input("series")["value"], [job.options["split"]], **job.params.windows
    )
    sample, future_known = windows[:: job.options["zero_shot_every"]], snakemake.wildcards.setting == "future"
    job.write_output(score_zero_shot(job.load_model(), job.params.name, sample, future_known))
