# The rules that the main study and the injection study share. Each registers its workflow with `shared_rules`.

from dynaprobe.studies.common.workflow import SharedRules
from dynaprobe.tables import TABLES

shared_rules = SharedRules(context)


wildcard_constraints:
    purpose="probe|pairs|geometry|discovery",
    # The origin of features: MODEL, MODEL+random, or +raw for the raw-series control.
    extractor=r"[^/]+",


rule extract_forecasts:
    """Forecast both series of each matched pair."""
    input:
        checkpoint=context.get_checkpoint_file,
        series="results/series/{source}/pairs.nc",
    output:
        "results/forecasts/{model}/{source}.nc",
    log:
        "logs/extract_forecasts/{model}/{source}.log",
    benchmark:
        "logs/extract_forecasts/{model}/{source}.tsv"
    conda:
        context.conda_environment
    threads: context.resources.get_model_threads
    resources:
        mem_mb=context.resources.get_model_memory,
        runtime=context.resources.request_model_runtime(shared_rules.count_forecasts),
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
    params:
        model=context.describe_model,
        code=context.fingerprint_script("common/extract_forecasts"),
    script:
        "../workflow/scripts/common/extract_forecasts.py"


rule aggregate_table:
    """Combine the per-model results into one table."""
    input:
        shared_rules.list_table_inputs,
    output:
        "results/{table}.nc",
    log:
        "logs/aggregate_table/{table}.log",
    benchmark:
        "logs/aggregate_table/{table}.tsv"
    wildcard_constraints:
        table=context.build_pattern(TABLES),
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(300 + 2 * len(context.model_keys) * len(context.law_codes)),
        runtime=context.resources.request_runtime(3),
    params:
        layout=shared_rules.build_table_layout,
        settings=shared_rules.select_table_settings,
        code=context.fingerprint_table,
    script:
        "../workflow/scripts/common/aggregate_table.py"
