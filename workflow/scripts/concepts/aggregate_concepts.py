from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.concepts.tables import CaseScores, build_main_table


def load_scores(paths: list[str]) -> CaseScores:
    forecaster, baselines, *zero_shot = (job.open_path(path).load() for path in paths)
    return CaseScores(forecaster, baselines, zero_shot)


with run_job(snakemake) as job:
    scores = {
        station: {setting: load_scores(paths) for setting, paths in files.items()}
        for station, files in job.params.files.items()
    }
    options = {name: job.options[name] for name in ("lookback", "horizon", "draws", "seed")}
    job.write_output(build_main_table(scores, **options))
