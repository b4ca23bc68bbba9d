# The injection study, on real series with a trend or a sinusoid added.

from dynaprobe.studies.injection.workflow import InjectionWorkflow

injection_workflow = InjectionWorkflow(context)
shared_rules.register_workflow(injection_workflow)
context.add_input_check("inject_components", injection_workflow.validate_dataset)


rule injection:
    """Build the tables and figures of the injection study."""
    input:
        context.list_table_files(injection_workflow.study.tables),
        context.list_figure_files(injection_workflow.study.tables),


rule inject:
    """Add trends and sinusoids to windows of every data set."""
    input:
        expand(
            "results/series/data/{dataset}/{purpose}.nc",
            dataset=context.dataset_keys,
            purpose=["probe", "pairs"],
        ),


rule inject_components:
    """Add trends and sinusoids to real windows: for the probe, or as matched pairs."""
    input:
        series="results/data/{dataset}.nc",
    output:
        "results/series/data/{dataset}/{purpose}.nc",
    log:
        "logs/inject_components/{dataset}/{purpose}.log",
    benchmark:
        "logs/inject_components/{dataset}/{purpose}.tsv"
    priority: 10
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(injection_workflow.estimate_injection_megabytes),
        runtime=context.resources.request_runtime(injection_workflow.estimate_injection_seconds),
    params:
        settings=injection_workflow.select_dataset_settings,
        code=context.fingerprint_script("injection/inject_components"),
    script:
        "../workflow/scripts/injection/inject_components.py"


rule probe_components:
    """Fit a ridge probe per layer for each injected component's slope or frequency."""
    input:
        features="results/features/{extractor}/data/{dataset}.nc",
        series="results/series/data/{dataset}/probe.nc",
    output:
        "results/probes/{extractor}/data/{dataset}.nc",
    log:
        "logs/probe_components/{extractor}/{dataset}.log",
    benchmark:
        "logs/probe_components/{extractor}/{dataset}.tsv"
    conda:
        context.conda_environment
    threads: context.resources.request_threads(len(context.model_keys) * len(context.dataset_keys))
    resources:
        mem_mb=context.resources.request_memory(200 + injection_workflow.probe_series_count / 100),
        runtime=context.resources.request_runtime(injection_workflow.probe_series_count / 400),
    params:
        settings=context.select_settings("seed", "bootstrap", "injection.span_channels"),
        code=context.fingerprint_script("injection/probe_components"),
    script:
        "../workflow/scripts/injection/probe_components.py"


rule score_injection:
    """Compare the forecast's change with the injected component's future."""
    input:
        forecasts="results/forecasts/{model}/data/{dataset}.nc",
        series="results/series/data/{dataset}/pairs.nc",
    output:
        "results/responses/{model}/data/{dataset}.nc",
    log:
        "logs/score_injection/{model}/{dataset}.log",
    benchmark:
        "logs/score_injection/{model}/{dataset}.tsv"
    localrule: True
    conda:
        context.conda_environment
    resources:
        mem_mb=context.resources.request_memory(
            200
            + injection_workflow.settings.injection.test
            * injection_workflow.settings.bootstrap.draws
            / 30_000
        ),
        runtime=context.resources.request_runtime(1 + injection_workflow.settings.injection.test / 1000),
    params:
        settings=context.select_settings("seed", "bootstrap", "injection.span_channels"),
        code=context.fingerprint_script("injection/score_injection"),
    script:
        "../workflow/scripts/injection/score_injection.py"
