from dynaprobe.analysis.law_pairs import LawPairs
from dynaprobe.analysis.representations.erasure_response import score_erasures
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    scoring = {name: job.options.pop(name) for name in ("random_count", "draws")}
    model = job.load_model(with_layers=True).require_forecast()
    pairs = LawPairs.generate(job.load_law(), snakemake.wildcards.parameter, **job.options)
    job.write_output(
        score_erasures(
            model, job.load_input("series"), pairs, model.layers, seed=job.options["seed"], **scoring
        )
    )
