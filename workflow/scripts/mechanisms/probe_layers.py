from dynaprobe.analysis.law_pairs import LawPairs
from dynaprobe.analysis.representations.layer_probes import score_layer_probes
from dynaprobe.core.store import unpack_layers
from dynaprobe.laws.banks import probe_bank
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    options, law = job.options, job.load_law()
    random_features, features = (
        unpack_layers(job.open_input(name), "features") for name in ("random_features", "features")
    )
    model = job.load_model(with_layers=True).require_forecast()
    sampling = {name: options[name] for name in ("seed", "context", "horizon")}
    sizes = {name: options[name] for name in ("train", "validation", "test")}
    dataset = probe_bank(law, sizes, **sampling, include_future=True)
    pairs = LawPairs.generate(
        law,
        snakemake.wildcards.parameter,
        pair_count=options["pair_count"],
        state_matched=options["state_matched"],
        **sampling,
    )
    job.write_output(
        score_layer_probes(
            model, dataset, pairs, features, random_features, draws=options["draws"], seed=options["seed"]
        )
    )
