from dynaprobe.core.errors import NotApplicable
from dynaprobe.core.store import append_features
from dynaprobe.models.extraction import iterate_feature_batches
from dynaprobe.models.layers import select_evenly_spaced_layers
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    series = job.open_input("bank")
    if reason := series.attrs.get("reason"):
        raise NotApplicable(reason)
    model = job.load_model(with_layers=True, frequency=series.attrs.get("frequency") or None)
    rows = series["context"].isel(time=0)
    if series.attrs.get("length_is_optional") and (
        reason := model.limits.get_context_error(series.sizes["time"])
    ):
        raise NotApplicable(reason)
    layers = select_evenly_spaced_layers(model.layers, job.options.pop("layers", "all"))
    with job.create_output(rows.coords.to_dataset().assign_coords(layer=layers)) as file:
        append_features(
            file, rows.sizes, iterate_feature_batches(model, series, layers=layers, **job.options)
        )
