from dynaprobe.pipeline.job import run_job
from dynaprobe.series.panel import Panel
from dynaprobe.studies.audit.summary import build_audit_table, summarize_dataset, write_audit_json
from dynaprobe.studies.common.thresholds import Thresholds

with run_job(snakemake) as job:
    model_info, failed_models = job.params.models["by_name"], job.options.pop("failed_models")
    results = {
        name: summarize_dataset(
            Panel.from_dataset(job.open_path(dataset["files"]["panel"])),
            job.open_path(dataset["files"]["scores"]).load(),
            job.open_path(dataset["files"]["pairs"]),
            {model: job.open_path(path).load() for model, path in dataset["injections"].items()},
            model_info=model_info,
            failed_models=failed_models,
            is_public=dataset["is_public"],
            thresholds=Thresholds(**job.options),
        )
        for name, dataset in job.params.datasets["by_name"].items()
    }
    job.attrs.clear()
    write_audit_json(results, snakemake.output.json)
    job.write_output(build_audit_table(results, model_info))
