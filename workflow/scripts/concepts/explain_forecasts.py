from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.concepts.case_windows import load_case_windows
from dynaprobe.studies.concepts.explanation import build_case_study
from dynaprobe.studies.concepts.forecaster import ConceptForecaster

with run_job(snakemake) as job:
    (windows,) = load_case_windows(
        job.load_input("series")["value"], [job.options["split"]], **job.params.windows
    )
    table = build_case_study(
        ConceptForecaster.load(snakemake.input.model, "cpu"), windows, job.options["swept"]
    )
    auroc = job.load_input("scores")["auroc"].isel(seed=0, drop=True)
    job.write_output(table.assign(auroc=auroc).assign_attrs(station=job.params.station))
