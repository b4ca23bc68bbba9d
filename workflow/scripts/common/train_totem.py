from pathlib import Path

from dynaprobe.models.catalogue import TRAINED_BY_WORKFLOW
from dynaprobe.models.checkpoints import pin_checkpoint
from dynaprobe.models.totem_training import train_tokenizer
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    datasets = {
        name: file["value"].load()
        for name, file in zip(job.params.datasets, job.open_inputs("series"), strict=True)
    }
    directory = Path(snakemake.output.weights).parent
    scores = train_tokenizer(datasets, directory, **job.options)
    job.write_output(scores.assign_attrs(pin_checkpoint(f"./{directory}"), checkpoint=TRAINED_BY_WORKFLOW))
