# The non-stationarity study. An `experiment` is a dataset of windows. A `reader` is a source of features:
# a model, that model with random weights ("+random"), or the baselines ("+statistics").

from dynaprobe.studies.shifts import experiments as shift_experiments
from dynaprobe.studies.shifts.workflow import ShiftsWorkflow

shifts_workflow = ShiftsWorkflow(context)


rule shifts:
    """Build the tables and the figures for simulated windows."""
    input:
        expand("results/{table}.{suffix}", table=shift_experiments.ANALYSES_BY_TABLE, suffix=["nc", "pdf"]),


rule generate_shifts:
    """Simulate AR(1) windows with and without shifts, or for the persistence sweep."""
    output:
        "results/series/shifts/{experiment}.nc",
    log:
        "logs/generate_shifts/{experiment}.log",
    benchmark:
        "logs/generate_shifts/{experiment}.tsv"
    wildcard_constraints:
        experiment=r"fixed|random|persistence|length-\d+",
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(
            lambda wildcards: 150 + shifts_workflow.count_windows(wildcards) / 500
        ),
        runtime=context.resources.request_runtime(3),
    params:
        spec=shifts_workflow.get_dataset_spec,
        settings=context.select_settings("seed"),
        code=context.fingerprint_script("shifts/generate_shifts"),
    script:
        "../workflow/scripts/shifts/generate_shifts.py"


rule inject_shifts:
    """Inject the shifts into windows from the chronological splits of a real series."""
    input:
        series="results/data/{dataset}.nc",
    output:
        "results/series/shifts/real/{dataset}.nc",
    log:
        "logs/inject_shifts/{dataset}.log",
    benchmark:
        "logs/inject_shifts/{dataset}.tsv"
    priority: 10
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(
            lambda wildcards: 500 + shifts_workflow.count_windows(wildcards) / 500
        ),
        runtime=context.resources.request_runtime(5),
    params:
        spec=shifts_workflow.get_dataset_spec,
        settings=context.select_settings("seed"),
        code=context.fingerprint_script("shifts/inject_shifts"),
    script:
        "../workflow/scripts/shifts/inject_shifts.py"


use rule extract_features as extract_shift_features with:
    input:
        checkpoint=context.get_checkpoint_file,
        bank="results/series/shifts/{experiment}.nc",
    output:
        "results/features/{model}/shifts/{experiment}.nc",
    log:
        "logs/extract_shift_features/{model}/{experiment}.log",
    benchmark:
        "logs/extract_shift_features/{model}/{experiment}.tsv"
    resources:
        mem_mb=context.resources.get_model_memory,
        gpu_jobs=context.resources.gpu_jobs,
        gpu=context.resources.gpu,
        runtime=context.resources.request_model_runtime(
            lambda wildcards: shifts_workflow.count_windows(wildcards) / 3
        ),
    params:
        model=context.describe_model,
        settings=context.select_settings("shifts.layers") | {"shifts.horizon": shift_experiments.HORIZON},
        code=context.fingerprint_script("common/extract_features"),


rule extract_statistics:
    """Compute the baselines' statistics of each window."""
    input:
        dataset="results/series/shifts/{experiment}.nc",
    output:
        "results/features/+statistics/shifts/{experiment}.nc",
    log:
        "logs/extract_statistics/{experiment}.log",
    benchmark:
        "logs/extract_statistics/{experiment}.tsv"
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(
            lambda wildcards: 250 + shifts_workflow.count_windows(wildcards) / 500
        ),
        runtime=context.resources.request_runtime(
            lambda wildcards: 2 + shifts_workflow.count_windows(wildcards) / 3000
        ),
    params:
        code=context.fingerprint_script("shifts/extract_statistics"),
    script:
        "../workflow/scripts/shifts/extract_statistics.py"


rule probe_shifts:
    """Fit logistic probes per strength and layer, and score their classification and alarms."""
    input:
        features="results/features/{reader}/shifts/{experiment}.nc",
        dataset="results/series/shifts/{experiment}.nc",
    output:
        "results/probes/{reader}/shifts/{experiment}.nc",
    log:
        "logs/probe_shifts/{reader}/{experiment}.log",
    benchmark:
        "logs/probe_shifts/{reader}/{experiment}.tsv"
    wildcard_constraints:
        experiment=r"fixed|random|length-\d+|real/[^/]+",
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(shifts_workflow.estimate_probe_megabytes),
        runtime=context.resources.request_runtime(shifts_workflow.estimate_probe_seconds),
    params:
        model_name=shifts_workflow.get_model_name,
        settings=shifts_workflow.select_probe_settings,
        code=context.fingerprint_script("shifts/probe_shifts"),
    script:
        "../workflow/scripts/shifts/probe_shifts.py"


rule probe_persistence:
    """Measure how the features change as ϕ crosses the unit root, and fit a ridge probe for ϕ."""
    input:
        features="results/features/{reader}/shifts/{experiment}.nc",
        dataset="results/series/shifts/{experiment}.nc",
    output:
        "results/probes/{reader}/shifts/{experiment}.nc",
    log:
        "logs/probe_persistence/{reader}/{experiment}.log",
    benchmark:
        "logs/probe_persistence/{reader}/{experiment}.tsv"
    wildcard_constraints:
        experiment="persistence",
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(
            lambda wildcards: 300 + shifts_workflow.count_windows(wildcards) / 10
        ),
        runtime=context.resources.request_runtime(shifts_workflow.estimate_probe_seconds),
    params:
        model_name=shifts_workflow.get_model_name,
        settings=shifts_workflow.select_probe_settings,
        code=context.fingerprint_script("shifts/probe_persistence"),
    script:
        "../workflow/scripts/shifts/probe_persistence.py"


rule aggregate_shifts:
    """Combine experiments on simulated windows into one table."""
    input:
        lambda wildcards: shifts_workflow.list_table_inputs(wildcards.shifts_table),
    output:
        "results/{shifts_table}.nc",
    log:
        "logs/aggregate_shifts/{shifts_table}.log",
    benchmark:
        "logs/aggregate_shifts/{shifts_table}.tsv"
    wildcard_constraints:
        shifts_table=context.build_pattern(shift_experiments.ANALYSES_BY_TABLE),
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(300),
        runtime=context.resources.request_runtime(3),
    params:
        layout=lambda wildcards: shifts_workflow.get_table_layout(wildcards.shifts_table),
        settings=context.select_settings("shifts"),
        code=context.fingerprint_script("shifts/aggregate_shifts"),
    script:
        "../workflow/scripts/shifts/aggregate_shifts.py"


use rule aggregate_shifts as aggregate_real_shifts with:
    input:
        lambda wildcards: shifts_workflow.list_table_inputs(shift_experiments.REAL_TABLE),
    output:
        "results/shifts/real.nc",
    log:
        "logs/aggregate_real_shifts.log",
    benchmark:
        "logs/aggregate_real_shifts.tsv"
    params:
        layout=lambda wildcards: shifts_workflow.get_table_layout(shift_experiments.REAL_TABLE),
        settings=context.select_settings(
            "shifts.length", "shifts.strengths", "shifts.train", "shifts.validation", "shifts.test"
        ),
        code=context.fingerprint_script("shifts/aggregate_shifts"),
