from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.concepts.baselines import score_baselines
from dynaprobe.studies.concepts.case_windows import load_case_windows

with run_job(snakemake) as job:
    splits = load_case_windows(
        job.load_input("series")["value"], ["train", "validation", job.options["split"]], **job.params.windows
    )
    job.write_output(score_baselines(splits, snakemake.wildcards.setting == "future", job.options["seed"]))
