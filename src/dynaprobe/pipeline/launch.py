"""Snakemake's command line, with a shorter start. The `dynaprobe` command runs this module."""

import gc
import os

lazy import snakemake.cli

from dynaprobe.pipeline.deferred_imports import defer_imports
from dynaprobe.pipeline.forking import can_fork, ensure_server

# The modules, separated by spaces, that the jobs of a checkpoint will need. They are imported during planning.
PRELOAD_VARIABLE = "DYNAPROBE_PRELOAD"


def main() -> None:
    if (modules := os.environ.pop(PRELOAD_VARIABLE, "").split()) and can_fork(may_use_gpu=True):
        ensure_server("checkpoint").preload(modules)
    # `WorkflowRun` enables the collector again.
    gc.disable()
    # Snakemake imports these, and with them pandas and docutils, even if it does not use them.
    defer_imports("snakemake_executor_plugin_slurm", "snakemake.report")
    snakemake.cli.main()


if __name__ == "__main__":
    main()
