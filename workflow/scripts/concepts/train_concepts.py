from pathlib import Path

from dynaprobe.models.devices import claim_device
from dynaprobe.pipeline.job import run_job
from dynaprobe.studies.concepts.case_windows import load_case_windows
from dynaprobe.studies.concepts.design import ConceptDesign
from dynaprobe.studies.concepts.fitting import fit_forecaster
from dynaprobe.studies.concepts.labels import get_drop_reasons
from dynaprobe.studies.concepts.vocabulary import read_vocabulary

with run_job(snakemake) as job:
    splits = load_case_windows(
        job.load_input("series")["value"], ["train", "validation", job.options["split"]], **job.params.windows
    )
    training = job.params.training
    # The checkpoint is not an output, because Snakemake deletes the outputs of an interrupted job.
    checkpoint = Path(job.output).with_suffix(".checkpoint")
    fit_forecaster(
        splits,
        read_vocabulary(snakemake.input.concepts, splits[0].task.channels).take_first(
            training["concept_counts"]
        ),
        ConceptDesign(**training["design"]).adapt_to_windows(splits[0]),
        job.load_input("baselines"),
        future_known=snakemake.wildcards.setting == "future",
        scale_epochs=training["scale_epochs"],
        dropped=get_drop_reasons(job.load_input("filter")),
        reading=job.params.reading,
        seed=int(snakemake.wildcards.seed),
        device=claim_device(snakemake.config["device"]),
        checkpoint=checkpoint,
        scored_split=job.options["split"],
        code=job.params.code,
    ).save(job.output)
    checkpoint.unlink()
