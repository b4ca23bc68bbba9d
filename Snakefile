# dynaprobe: what a forecaster knows (probe), uses (respond), and can be made to use (geometry).

import gc

# Planning creates many objects and little garbage. `WorkflowRun` enables the collector when the plan is complete.
gc.disable()

from dynaprobe.pipeline.workflow_run import WorkflowRun
from dynaprobe.studies.registry import STUDIES

# This reads config.yaml, from the working directory if it has one, and applies --configfile and --config.
workflow_run = WorkflowRun(workflow, config)
context = workflow_run.context


include: "rules/common.smk"
include: "rules/shared.smk"


for study in STUDIES:

    include: f"rules/{study.name}.smk"


rule all:
    """Every table, figure and finding that needs no data file, and the report."""
    default_target: True
    input:
        rules.aggregate.input,
        rules.plot.input,
        "results/report.html",


onstart:
    workflow_run.start_jobs()


onsuccess:
    workflow_run.report_success()


onerror:
    workflow_run.report_failures()
