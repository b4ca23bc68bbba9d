import xarray as xr

from dynaprobe.core.errors import DynaprobeError
from dynaprobe.models.checkpoints import pin_checkpoint
from dynaprobe.pipeline.job import run_job

with run_job(snakemake) as job:
    if load_error := job.params.checkpoint["error"]:
        raise DynaprobeError(load_error)
    checkpoint = pin_checkpoint(job.params.checkpoint["source"])
    # The latest revision on the hub is unknown while the run is planned.
    job.digests[f"revision/{snakemake.wildcards.checkpoint}"] = checkpoint["revision"]
    job.write_output(xr.Dataset(attrs=checkpoint))
