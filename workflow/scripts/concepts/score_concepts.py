from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.concepts.case_windows import load_case_windows
from dynaprobe.studies.concepts.forecaster import ConceptForecaster
from dynaprobe.studies.concepts.interventions import score_models

with run_job(snakemake) as job:
    (windows,) = load_case_windows(
        job.load_input("series")["value"], [job.options["split"]], **job.params.windows
    )
    job.write_output(
        score_models([ConceptForecaster.load(path, "cpu") for path in snakemake.input.models], windows)
    )
